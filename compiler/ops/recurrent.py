"""The steps of an integer LSTM, with the bits of TFLite's kernel."""

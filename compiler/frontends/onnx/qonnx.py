"""QONNX's quantisers."""

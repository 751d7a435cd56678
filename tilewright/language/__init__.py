"""Generating text with a language model on the accelerator."""

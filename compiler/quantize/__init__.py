"""Quantisation: the lowering to int8 operators, and the post-training quantiser."""

"""Tuning models and kernels: the compiler's searches, with the simulator and a clock as judges."""

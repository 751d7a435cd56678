"""Planning a run of stages: which run together, which tensors stay on chip, and the tilings."""

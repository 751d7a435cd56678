"""Language models: their architectures as graphs, and those graphs in integers."""

"""Functions from a graph to a graph, each in a file named for it."""

"""Private: what is recording a model, its traced sizes and floats, and the nodes that we emit."""

"""One reading of a call: the example, its dynamic axes, and flat lists of inputs and outputs."""

"""`state=True`: what a model keeps between calls becomes inputs and outputs of its graph.

`calls` runs the model several times in a row and finds its state, `wrapper` makes a model without
a memory of it, which the pipeline exports as any other, and `check` feeds the graph's state back.
"""

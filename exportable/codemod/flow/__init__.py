"""Turn the branches and loops of a function into calls of `exportable.ops.flow`, in memory.

In order: `tails` keeps some arms apart; `jumps` makes flags of `return`, `break` and `continue`;
`liveness` finds the variables that nothing reads afterwards; `expressions` and `statements` write
the calls. Whether a line goes into the graph is decided when it runs.
"""

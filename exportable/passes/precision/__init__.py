"""Make a float16 graph of a float32 one, and a float32 graph that rounds as a float16 one does.

1. `probes` runs the float32 graph on the trials, and reads each tensor's range.
2. `plan` chooses the nodes that compute in float16, and gives a reason for each other.
3. `narrowing` changes their types, and puts a Cast wherever two types meet.

`emulation` is for a graph of low precision from anywhere. `operators` holds the tables.
"""

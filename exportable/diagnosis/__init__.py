"""Watch a trace, judge its graph, and name the line that stands in the way of a right one."""

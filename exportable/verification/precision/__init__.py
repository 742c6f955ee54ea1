"""Graphs of lower precision than their model: how they are run, judged and explained."""

"""A quick sample of the mutation benchmark."""

from benchmarks import mutation


def test_planted_faults_are_caught_and_right_graphs_pass():
    tally = mutation.measure(faults=6, exporters=["tracer"], probes=20)
    assert tally.graphs >= 15 and not tally.false_alarms, str(tally)
    assert tally.planted.total() >= 100 and set(tally.planted) == set(mutation.MUTATIONS)
    assert len(tally.missed) <= tally.planted.total() / 100, str(tally)

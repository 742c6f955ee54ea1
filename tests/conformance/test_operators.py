"""A seeded sample of results.tsv, which must hold in both directions.

A row that has become right fails too, so that the table is corrected, and a patch that torch has
made needless is seen. `EXPORTABLE_CONFORMANCE_SEED` chooses another sample.
"""

import os
import random

import pytest
import torch

from conformance import opinfo

pytestmark = pytest.mark.skipif(
    not torch.__version__.startswith("2.14."), reason="the table is of torch 2.14"
)


def sample():
    """For each exporter: rows that a patch makes right, rows that need none, and a failure."""
    choose = random.Random(int(os.environ.get("EXPORTABLE_CONFORMANCE_SEED", "0"))).sample
    rows = [row for row in opinfo.read_table() if row["patched"] != "crashes"]
    for exporter, counts in {"tracer": (9, 2, 1), "dynamo": (3, 1, 1)}.items():
        ours = [row for row in rows if row["exporter"] == exporter]
        right = [row for row in ours if row["patched"] == "right"]
        yield from choose([row for row in right if row["stock"] != "right"], counts[0])
        yield from choose([row for row in right if row["stock"] == "right"], counts[1])
        yield from choose([row for row in ours if row["patched"] != "right"], counts[2])


@pytest.mark.parametrize("row", list(sample()), ids=lambda row: "-".join([*row.values()][:3]))
def test_the_table_holds(row):
    assert opinfo.measure(row["operator"], row["dtype"], row["exporter"]) == row


def test_nothing_is_worse_than_with_the_stock_exporter():
    rows = opinfo.read_table()
    assert [row for row in rows if row["stock"] == "right" != row["patched"]] == []


def test_the_table_has_every_operator_that_takes_a_tensor():
    missing = opinfo.operators().keys() - {row["operator"] for row in opinfo.read_table()}
    assert [name for name in missing if opinfo.measure(name, "float32", "tracer")] == []

import pytest
import torch
import torch.nn.functional as F

from support import SEQUENCE

TABLE = torch.linspace(-2, 2, 15).reshape(5, 3)


def ids(x):
    return (x.abs() * 3).long().clamp(max=4)


@pytest.mark.parametrize("exporter", ["tracer"])
def test_embeddings(check):
    starts = torch.tensor([0, 2, 2, 5])
    lookups = {
        "max_norm": lambda x: F.embedding(ids(x), TABLE.clone(), -1, max_norm=1.0),
        "bags": lambda x: F.embedding_bag(ids(x), TABLE, mode="max", padding_idx=0),
        "offsets": lambda x: F.embedding_bag(ids(x).flatten(), TABLE, starts, padding_idx=-1),
    }
    graph = check(lookups, (2, 5), SEQUENCE, [(4, 7), (5, 1)], diagnose=False)
    assert not graph.ops["Loop"]

import torch
import torch.nn.functional as F

from support import BATCH, Apply, assert_exports


def test_types_that_an_operator_lacks(exporter):
    def function(x):
        mask, whole = x > 0, (x * 5).long()
        chosen = torch.where(x > 1, mask, x < -1)
        return torch.maximum(mask, x < -1), chosen, mask.long().argmax(1), whole.relu()

    assert_exports(Apply(function), (2, 9), exporter, BATCH, [(3, 9)], diagnose=False)


def test_float64_is_narrowed_with_a_note(exporter):
    taps = torch.randn(1, 1, 3, dtype=torch.float64)
    model = Apply(lambda x: F.conv1d(x.double(), taps).float())
    graph = assert_exports(model, (2, 1, 9), exporter, target="cpu", diagnose=False)
    assert [finding.code for finding in graph.applied.findings] == ["float64-narrowed"]

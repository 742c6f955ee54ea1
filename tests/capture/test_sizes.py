from exportable import ops
from support import SEQUENCE, Apply, assert_exports


def test_tensors_of_sizes_need_no_patch(exporter):
    def function(x):
        rows, columns = x.shape
        scaled = ops.tensor((ops.to_float(columns) * 0.7, 0.1, rows))
        return ops.tensor([[rows, 3], [columns, 1]]), scaled, ops.tensor([rows, True])

    assert_exports(Apply(function), (2, 5), exporter, SEQUENCE, [(3, 9)], patch=False)

import torch.nn.functional as F

from support import IMAGE, Apply, assert_exports, export

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 7, 9), (3, 4, 13, 10), (2, 4, 2, 3)]


def test_pads_are_constants_for_tensorrt(check):
    variants = {
        "sized": lambda x: F.pad(x, (0, -x.shape[3] % 5, 1, -2), value=3),
        "reflect": lambda x: F.pad(x, (1, 2, 3, 0), "reflect"),
        "replicate": lambda x: F.pad(x, (1, 2, 3, 0), "replicate"),
    }
    graph = check(variants, EXAMPLE, {0: "batch"}, [(3, 4, 8, 12)], target="tensorrt").proto.graph
    constants = {n.output[0] for n in graph.node if n.op_type == "Constant"}
    constants |= {tensor.name for tensor in graph.initializer}
    assert [n.input[1] in constants for n in graph.node if n.op_type == "Pad"] == [True] * 3


def test_squeeze_leaves_no_if_for_tensorrt():
    model = Apply(lambda x: F.interpolate(x[:, :1], x.shape[2:], mode="bilinear").squeeze(1))
    assert export(model, EXAMPLE, "tracer", IMAGE).ops["If"]
    graph = assert_exports(model, EXAMPLE, "tracer", IMAGE, OTHERS, target="tensorrt")
    assert not graph.ops["If"]

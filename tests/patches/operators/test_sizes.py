import pytest
import torch
import torch.nn.functional as F

from support import IMAGE, Apply, assert_exports, export

EXAMPLE = (2, 4, 8, 12)
OTHERS = [(1, 4, 7, 9), (3, 4, 13, 10), (2, 4, 2, 3)]


def pyramid(x):
    levels = [x, F.max_pool2d(x, 2)]
    shapes = torch.as_tensor([level.shape[2:] for level in levels], dtype=torch.long)
    return torch.cat([level.flatten(2) for level in levels], 2).softmax(1), shapes


def split_by_iteration(x):
    tokens, shapes = pyramid(x)
    parts = tokens.split([h * w for h, w in shapes], 2)
    return [
        part.reshape(-1, 4, h, w) + torch.linspace(0.5, w - 0.5, w)
        for part, (h, w) in zip(parts, shapes, strict=True)
    ]


def split_by_list(x):
    tokens, shapes = pyramid(x)
    last = torch.split(tokens, shapes.prod(1).tolist(), dim=2)[1]
    ends = (shapes[:, 0] * shapes[:, 1]).cumsum(0)
    return last.view(x.shape[0], 4, shapes[1, 0], shapes[1][1].item()), tokens[..., : ends[0]]


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_tensors_of_sizes(check, target):
    variants = {
        "tensor": lambda x: torch.tensor([x.shape[3], 1, x.shape[2] / 2]),
        "shape": lambda x: torch.tensor(x.shape),
        "new_tensor": lambda x: x.new_tensor([[x.shape[2]], [x.shape[3]]]),
        "values": lambda x: torch.tensor([x.max(), x.min()]),
        "by iteration": split_by_iteration,
        "by a list": split_by_list,
        "in two": lambda x: torch.cat([x, -x], 3).split(x.shape[3], 3),
        "in two batches": lambda x: torch.split(torch.cat([x, -x]), [x.shape[0]] * 2),
    }
    graph = check(variants, EXAMPLE, IMAGE, OTHERS, target=target)
    assert not (target == "tensorrt" and any("Sequence" in name for name in graph.ops))


@pytest.mark.parametrize("target", ["onnxruntime", "tensorrt"])
def test_a_number_of_pieces_of_an_axis_that_varies(check, target):
    variants = {
        "halves": lambda x: torch.cat([x, -x]).chunk(2),
        "cuts": lambda x: torch.cat([x, -x], 3).tensor_split([1, x.shape[3]], 3),
        "uneven": lambda x: torch.chunk(torch.cat([x, x[..., :1]], 3), chunks=2, dim=-1),
        "sections": lambda x: torch.cat([x, -x, x[..., :1], x[..., :1]], 3).tensor_split(3, 3),
    }
    check(variants, EXAMPLE, IMAGE, OTHERS, target=target)


def test_a_split_into_more_pieces_than_the_example_is_rejected():
    model = Apply(lambda x: torch.cat([p.softmax(3) for p in x.split(x.shape[2], 3)], 3))
    graph = export(model, EXAMPLE, "tracer", IMAGE, diagnose=False)
    with pytest.raises(Exception, match="out of data bounds"):
        graph(torch.randn(2, 4, 3, 12))


@pytest.mark.parametrize("exporter", ["tracer"])
@pytest.mark.parametrize("dynamic", [None, IMAGE])
def test_floor_division(check, dynamic):
    variants = {
        "negated": lambda x: x * (-x.shape[3] // 5),
        "negative only elsewhere": lambda x: x * ((x.shape[2] - 8) // 4),
        "reflected": lambda x: x * (-25 // x.shape[2]),
        "remainder": lambda x: x * (-x.shape[2] % 5),
        "floats": lambda x: x // 0.5,
        "integers": lambda x: (x * 9).long() // -4,
        "in place": lambda x: (x * 9).long().floor_divide_(4),
    }
    check(variants, EXAMPLE, dynamic, OTHERS if dynamic else [], source_fixes=False)


def test_division_of_sizes_needs_no_patch(assert_stock):
    def divisions(x):
        return x * ((x.shape[2] + 4 - 1) // 4), x.flatten(2).argmax(2) // x.shape[3]

    assert_stock(divisions, EXAMPLE, IMAGE)


def test_assertions(check):
    def asserted(x):
        torch._assert(x.isfinite().all(), "not finite")
        torch._assert_async(x.abs().max() < 99)
        torch._check(x.shape[1] == 4)
        return torch.distributions.Normal(x, x.exp()).log_prob(x.sin())

    check({"asserted": asserted}, EXAMPLE, IMAGE, OTHERS)


def test_the_tracer_still_checks_the_example():
    with pytest.raises(AssertionError, match="too small"):
        export(Apply(lambda x: torch._assert(x.max() > 99, "too small") or x), EXAMPLE, "tracer")


def test_meta_tensor(check):
    meta_tensor = pytest.importorskip("monai.data").MetaTensor

    def wrapped(x):
        y = F.relu(meta_tensor(x, affine=torch.eye(4) * 3, meta={"gain": 2}) + 1).chunk(2, 1)[1]
        return y.as_tensor() * y.meta["gain"] * y.affine[0, 0].float()

    check({"wrapped": wrapped}, EXAMPLE, IMAGE, OTHERS)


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
    model = Apply(lambda x: F.interpolate(x[:, :1], x.shape[2:]).squeeze(1))
    assert export(model, EXAMPLE, "tracer", IMAGE).ops["If"]
    graph = assert_exports(model, EXAMPLE, "tracer", IMAGE, OTHERS, target="tensorrt")
    assert not graph.ops["If"]

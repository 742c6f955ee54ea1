"""Other forms for what TensorRT or the CUDA provider lacks: right, and accepted by the table."""

import pytest
import torch
import torch.nn.functional as F
from timm.models.mobilevit import MobileVitBlock
from torchvision.ops import deform_conv2d

from exportable.targets import NOT_ON_A_GPU, TARGETS
from exportable.verification.tensorrt import builder, limits
from support import IMAGE, Apply, assert_exports, export

EXAMPLE, OTHERS = (2, 4, 8, 12), [(1, 4, 7, 9), (3, 4, 13, 10)]
THETA, WINDOW, INDEX = torch.randn(2, 2, 3), torch.hann_window(6), torch.tensor([1, 3, 1, 0])
BYTES = torch.tensor([0, 3, 200, 255], dtype=torch.uint8)[:, None, None]
both = pytest.mark.parametrize(
    "exporter", ["tracer", pytest.param("dynamo", marks=pytest.mark.slow)]
)


def assert_builds(graph, shapes, folder):
    (folder / "m.onnx").write_bytes(graph.proto.SerializeToString())
    with builder.started("tensorrt_rtx") as nvidias:
        assert not nvidias.ask("parse", str(folder / "m.onnx"))
        profile = {graph.proto.graph.input[0].name: shapes}
        assert nvidias.ask("build", profile, {}, False) is not None, nvidias.errors


@pytest.fixture(params=["table", pytest.param("builder", marks=pytest.mark.tensorrt)])
def suits(request, check, tmp_path):
    """`check` for TensorRT. The graph must then pass the table, or be built."""

    def suits(variants, example=EXAMPLE, dynamic=IMAGE, others=OTHERS, target="tensorrt"):
        graph = check(variants, example, dynamic, others, target=target, diagnose=False)
        found = limits.check(graph.proto, {}, TARGETS[target].tensorrt_version)
        assert not [f.message for f in found if f.severity == "error"]
        if request.param == "builder":
            shapes = [list(getattr(x, "shape", x)) for x in (example, *others)]
            least, most = (
                [end(sizes) for sizes in zip(*shapes, strict=True)] for end in (min, max)
            )
            assert_builds(graph, [least, shapes[0], most], tmp_path)
        return graph

    return suits


@both
def test_max_pool_with_indices_or_dilation(suits):
    variants = {
        "indices": lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True, return_indices=True),
        "ties": lambda x: torch.nn.MaxPool2d(2, return_indices=True)(x.sign()),
        "by name": lambda x: F.max_pool1d_with_indices(x[0], 2),
        "aten": lambda x: torch.ops.aten.max_pool2d_with_indices(x, [2, 2]),
        "dilated": lambda x: F.max_pool2d(x, 2, 1, dilation=(2, 1)),
        "plain": lambda x: F.max_pool2d(x, 2),
        "unpool": lambda x: F.max_unpool2d(
            *F.max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape
        ),
    }
    assert suits(variants).ops["MaxPool"] == 1


@both
def test_affine_grid_fold_and_einsum(suits):
    variants = {
        "grid": lambda x: F.affine_grid(THETA + x.mean(), (2, 1, 3, 4), align_corners=False),
        "fold": lambda x: F.fold(x.flatten(2)[..., :6], (3, 4), 2),
        "capitals": lambda x: torch.einsum("nCij,nCik->Cjk", x, x),
        "ellipsis": lambda x: torch.einsum("...ij,...kj->...ik", x, x),
    }
    suits(variants, target="tensorrt-10.3")


@both
def test_no_vector_for_argmax_no_sequence_and_no_if(suits):
    variants = {
        "argmax": lambda x: (x.argmax(), x[0, 0, 0].argmin(-1, keepdim=True), x.max(1)[1]),
        "stacks": lambda x: (torch.hstack([x, -x]), torch.vstack([x[0, 0, 0], x[0, 1]])),
        "columns": lambda x: (
            torch.column_stack([x[0, 0, :, 0], x[0, 1]]),
            torch.dstack([x[0, 0, 0]] * 2),
        ),
        "at least": lambda x: (torch.atleast_3d(x.max(), x[0, 0]), torch.atleast_2d(x[0, 0, 0])),
        "numbers": lambda x: torch.hstack([x.max(), x[0, 0, 0]]),
        "sections": lambda x: x.tensor_split(3, 3),
        "tile": lambda x: (x.tile(2, 1), torch.tile(x[0, 0, 0], (2, x.shape[0]))),
        "nonzero": lambda x: torch.nonzero_static(x[0, 0] > 0, size=3),
    }
    assert not suits(variants).ops["If"]


def test_argmax_of_a_vector_at_opset_11():
    model = Apply(torch.argmax)
    export(model, EXAMPLE, "tracer", opset=11, target="tensorrt").assert_matches(model, EXAMPLE)


@pytest.mark.tensorrt
def test_a_resize_that_happens_only_at_some_sizes(tmp_path):
    block = MobileVitBlock(8, transformer_dim=8, transformer_depth=0, patch_size=2)
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3, 2, 1), block)
    graph = assert_exports(
        model,
        (2, 3, 256, 256),
        "dynamo",
        IMAGE,
        [(1, 3, 10, 14)],
        target="tensorrt",
        diagnose=False,
    )
    assert graph.ops["Resize"] == 2
    assert_builds(graph, [[1, 3, 96, 128], [2, 3, 256, 256], [3, 3, 320, 448]], tmp_path)


def byte(x):
    return (x.abs() * 60).clamp(max=255).to(torch.uint8)


@both
def test_narrow_integers_wrap_as_in_torch(suits):
    variants = {
        "round trip": lambda x: byte(x).float(),
        "arithmetic": lambda x: (byte(x) * 7 + BYTES - 100).flip(2),
        "from a long": lambda x: (x * 1000).long().to(torch.uint8).long(),
        "pooled": lambda x: F.max_pool2d(byte(x), 2).float(),
        "chosen": lambda x: torch.where(byte(x) > BYTES, byte(x), torch.zeros_like(byte(x))),
        "int16": lambda x: ((x * 3000).to(torch.int16) * 9).permute(0, 2, 3, 1).int(),
        "mask": lambda x: (x > 0).to(torch.uint8).sum(1),
    }
    suits(variants)


@both
def test_an_input_of_bytes(suits):
    variants = {
        "image": lambda x: x.permute(0, 2, 3, 1)[..., 1:].float() / 255,
        "out": lambda x: x + 200,
    }
    x, *others = (byte(torch.randn(shape)) for shape in (EXAMPLE, *OTHERS))
    suits(variants, x, others=others)


@pytest.mark.parametrize("exporter", ["dynamo"])
def test_bitwise_operators(suits):
    variants = {
        "low bits": lambda x: (x * 1000).long() & 255,
        "not": lambda x: (~(x * 1000).int(), ~byte(x)),
        "bytes": lambda x: (byte(x) & BYTES, byte(x) | BYTES, byte(x) ^ 21),
    }
    suits(variants, dynamic=None, others=[])


@both
def test_a_scatter_that_adds(check):
    variants = {
        "put": lambda x: x.index_put((INDEX * 0, INDEX), x[0], accumulate=True),
        "add": lambda x: x.index_add(2, INDEX, x[:, :, :4]),
        "all axes": lambda x: x[0, 0].index_put((INDEX, INDEX), x[0, :, 0, 0], accumulate=True),
    }
    graph = check(variants, EXAMPLE, IMAGE, OTHERS, target="tensorrt", diagnose=False)
    assert not graph.ops["ScatterND"] and graph.ops["ScatterElements"] == 3


@both
@pytest.mark.parametrize("align", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_volumes_are_gathered_for_an_older_version(suits, align):
    def sample(mode, padding):
        return lambda x: F.grid_sample(x, x[:, :3].movedim(1, 4)[:, 1:], mode, padding, align)

    variants = {
        "zeros": sample("bilinear", "zeros"),
        "reflection": sample("bilinear", "reflection"),
        "border": sample("nearest", "border"),
        "aten": lambda x: torch.grid_sampler_3d(x, x[:, :3].movedim(1, 4), 1, 0, align),
    }
    axes, others = ({0: "batch", 4: "width"}, [(1, 4, 3, 4, 2)]) if align else (None, [])
    suits(variants, (2, 4, 3, 4, 5), axes, others, target="tensorrt-10.3")


def test_the_first_version_has_no_deformable_convolution():
    weight = torch.randn(2, 4, 1, 1)
    model = Apply(lambda x: deform_conv2d(x, x[:, :2], weight))
    graph = export(model, EXAMPLE, "tracer", target="tensorrt-10.0")
    graph.assert_matches(model, EXAMPLE)
    assert not graph.ops["DeformConv"]


@pytest.mark.filterwarnings("ignore:stft with return_complex=False", "ignore:A window was not")
@both
def test_stft(suits, exporter):
    options = {"return_complex": exporter == "dynamo"}

    def stft(*args, **more):
        real = torch.view_as_real if exporter == "dynamo" else torch.clone
        return lambda x: real(torch.stft(x, *args, **options, **more))

    variants = {
        "usual": stft(8, 3, 6, WINDOW),
        "all": stft(7, center=False, onesided=False, normalized=True),
        "one": lambda x: stft(6, 2, window=WINDOW, pad_mode="constant")(x[0]),
    }
    assert not suits(variants, (2, 40), {0: "batch", 1: "n"}, [(1, 23)]).ops.keys() & NOT_ON_A_GPU


@pytest.mark.parametrize("exporter", ["dynamo"])
@pytest.mark.parametrize("dynamic", [None, pytest.param(IMAGE, marks=pytest.mark.slow)])
def test_fourier_transforms_for_cuda(check, dynamic):
    variants = {
        "filter": lambda x: torch.fft.irfft2(torch.fft.rfft2(x, norm="ortho") * 2, x.shape[2:]),
        "channels": lambda x: torch.view_as_real(torch.fft.ifft(torch.fft.fft(x, dim=1), 5, 1)),
    }
    graph = check(variants, EXAMPLE, dynamic, OTHERS if dynamic else [], target="cuda")
    assert not graph.ops.keys() & NOT_ON_A_GPU


@pytest.mark.slow
@pytest.mark.parametrize("exporter", ["dynamo"])
@pytest.mark.parametrize(
    ("length", "dynamic", "kept"), [(2048, None, 0), (8192, None, 1), (64, {1: "n"}, 1)]
)
def test_a_signal_that_is_or_may_be_long_keeps_its_dft(check, length, dynamic, kept):
    variants = {"rfft": lambda x: torch.view_as_real(torch.fft.rfft(x))}
    assert check(variants, (2, length), dynamic, target="cuda").ops["DFT"] == kept

"""The TinyHITNet patches, bound to a stand-in that defines each step one column at a time."""

import itertools
import math

import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import exportable
from support import IMAGE, export, leaves, tensors

DISPARITIES = 20


def convolve(x, weight, bias, stride):
    amounts = []
    for axis in (3, 2):
        size, step = x.shape[axis], stride[axis - 2]
        total = (math.ceil(size / step) - 1) * step + weight.shape[axis] - size
        amounts += [total // 2, total - total // 2]
    return F.conv2d(F.pad(x, amounts), weight, bias, stride)


def planes(centre, slope_x, slope_y, scale, same_level):
    gain, reach = (1, 1) if same_level else (scale, 4)
    batch, _, height, width = centre.shape
    pixels = centre.new_empty(batch, 1, height * scale, width * scale)
    middle = (scale - 1) / 2
    for y, x in itertools.product(range(scale), repeat=2):
        rise = (x - middle) * slope_x + (y - middle) * slope_y
        pixels[..., y::scale, x::scale] = gain * centre + reach * rise
    return pixels


def local_costs(hypothesis, left, right):
    disparity = planes(*hypothesis[:, :3].split(1, 1), 4, True)
    columns = torch.arange(left.shape[3], dtype=left.dtype)
    errors = [left]
    for change in (-1, 0, 1):
        position = (columns - disparity - change).clamp(0, len(columns) - 1)
        tent = (1 - (position.unsqueeze(4) - columns).abs()).relu()
        errors.append(left - (tent * right.unsqueeze(3)).sum(4))
    costs = torch.stack([error.abs().sum(1) for error in errors], 1)
    return torch.cat([costs[..., y::4, x::4] for y in range(4) for x in range(4)], 1)


def tile_differences(left, right, disparities):
    volume = left.new_empty(*left.shape[:2], disparities, *left.shape[2:])
    for d, x in itertools.product(range(disparities), range(left.shape[3])):
        volume[:, :, d, :, x] = left[..., x] - right[..., max(4 * x + 1 - d, 0)]
    return volume


def pixel_differences(left, right, disparities):
    volume = left.new_ones(*left.shape[:2], disparities, *left.shape[2:])
    for x in range(left.shape[3]):
        for d in range(min(x + 1, disparities)):
            volume[:, :, d, :, x] = left[..., x] - right[..., x - d]
    return volume


def match(tiles, embed, describe, left, right, disparities, context):
    left = embed(tiles(left))
    right = embed(convolve(right, tiles.weight, tiles.bias, (4, 1)))
    costs = tile_differences(left, right, disparities).abs().sum(1)
    best = costs.min(1, keepdim=True)
    descriptor = describe(torch.cat([best.values, left if context is None else context], 1))
    return torch.cat([F.pad(best.indices.to(left), (0, 0, 0, 0, 0, 2)), descriptor], 1), costs


def matching_layers():
    return nn.Conv2d(4, 4, 4, 4), nn.LeakyReLU(0.2), nn.Conv2d(5, 2, 1)


class Matcher(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv_em, self.relu_conv, self.tile_feautre = matching_layers()

    def forward(self, left, right, disparities, context=None):
        return match(*self.children(), left, right, disparities, context)


class LevelMatcher(nn.Module):
    max_disp = 6

    def __init__(self):
        super().__init__()
        self.conv_reduce, self.conv_em, self.conv_hyp = matching_layers()

    def forward(self, left, right, context=None):
        return match(*self.children(), left, right, self.max_disp, context)


class Merge(nn.Module):
    def __init__(self):
        super().__init__()
        self.up_conv = nn.Sequential(nn.ConvTranspose2d(4, 2, 2, 2), nn.LeakyReLU(0.2))
        self.merge_conv = nn.Conv2d(5, 4, 1)

    def forward(self, coarse, fine):
        height, width = map(int, fine.shape[2:])
        return self.merge_conv(torch.cat([self.up_conv(coarse)[..., :height, :width], fine], 1))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.relu = nn.Conv2d(4, 4, 3, padding=1), nn.LeakyReLU(0.2)

    def forward(self, x):
        return self.relu(x + self.conv(x))


class StandIn(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.merge, self.residual = nn.Conv2d(3, 4, 4), Merge(), Residual()
        self.matcher, self.level = Matcher(), LevelMatcher()

    def features(self, image):
        return self.merge(convolve(image, self.down.weight, self.down.bias, (2, 2)), image)

    def forward(self, left_image, right_image):
        left, right = self.residual(self.features(left_image)), self.features(right_image)
        hypothesis, costs = self.matcher(left, right, DISPARITIES)
        tiles = F.avg_pool2d(left, 4)
        slanted = hypothesis[:, :3] + tiles[:, :3]
        return {
            "tile_size": 4,
            "start": [hypothesis, costs, *self.level(left, right, tiles)],
            "warped": local_costs(slanted, left, right),
            "finer": [planes(*slanted.split(1, 1), 2, same) for same in (False, True)],
            "volumes": [
                tile_differences(tiles, right[:, :, ::4], 9),
                pixel_differences(left, right, 5),
            ],
            "odd": self.features(left_image[..., 1:, 1:]),
        }


class Subclass(StandIn):
    def forward(self, left, right):
        return super().forward(left, right)


BIND = {
    "tinyhitnet.hitnet.same_padding": convolve,
    "tinyhitnet.hitnet.upsample": Merge.forward,
    "tinyhitnet.hitnet.residual": Residual.forward,
    "tinyhitnet.hitnet.slanted_planes": planes,
    "tinyhitnet.hitnet.warp": local_costs,
    "tinyhitnet.hitnet.initialisation": Matcher.forward,
    "tinyhitnet.hitnet.level_initialisation": LevelMatcher.forward,
    "tinyhitnet.hitnet.cost_volume": tile_differences,
    "tinyhitnet.hitnet.outputs": StandIn.forward,
    "tinyhitnet.stereonet.cost_volume": pixel_differences,
}


def pair(*shape):
    return [shape, shape]


def as_tensors(model):
    def run(*inputs):
        return [torch.as_tensor(y) for y in leaves(model(*inputs))]

    return run


@pytest.mark.parametrize(
    ("exporter", "opset", "dynamic", "target"),
    [
        ("tracer", 11, None, "tensorrt"),
        ("tracer", 11, IMAGE, "cpu"),
        ("dynamo", None, None, "cpu"),
        ("dynamo", None, IMAGE, "onnxruntime"),
    ],
    ids=["tracer-static", "tracer-dynamic", "dynamo-static", "dynamo-dynamic"],
)
def test_the_stand_in_exports(exporter, opset, dynamic, target):
    model, example = StandIn().eval(), pair(2, 3, 16, 24)
    graph = export(model, example, exporter, dynamic, opset=opset, target=target, bind=BIND)
    for inputs in [example, pair(1, 3, 8, 44), pair(3, 3, 12, 8)] if dynamic else [example]:
        graph.assert_matches(as_tensors(model), inputs)
    assert not {"Tile", "ScatterND"} & set(graph.ops)
    idle = {"tinyhitnet.hitnet.residual"} if target != "cpu" else set()
    assert {name for name in graph.applied.patches if name in BIND} == BIND.keys() - idle


def test_a_subclass_that_calls_super_exports():
    model = Subclass().eval()
    graph = export(model, pair(1, 3, 8, 8), "tracer", bind=BIND)
    graph.assert_matches(as_tensors(model), pair(1, 3, 8, 8))


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
def test_no_tensor_is_tied_to_the_cpu_or_to_float32(target):
    model = StandIn().to("meta", torch.float16)
    image = torch.empty(1, 3, 8, 16, device="meta", dtype=torch.float16)
    with exportable.patched(model, bind=BIND, target=target) as applied:
        _, *outputs = leaves(model(image, image))
    assert "tinyhitnet.hitnet.warp" in applied.patches
    assert {(y.device.type, y.dtype) for y in outputs} == {("meta", torch.float16)}


def test_export_names_each_output_after_its_own_key(tmp_path):
    model, example, path = StandIn().eval(), tensors(pair(1, 3, 8, 8)), tmp_path / "m.onnx"
    report = exportable.export(model, example, path, bind=BIND, dynamo=False)
    assert report.ok and all(finding.severity == "note" for finding in report.findings)
    outputs = onnx.load(path).graph.output
    assert len(outputs) == sum(map(torch.is_tensor, leaves(model(*example))))

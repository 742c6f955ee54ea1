"""Tiny models of many kinds, whose graphs the mutation benchmark plants faults in."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Subject(NamedTuple):
    """A model, a source of inputs for it, and the axes that are dynamic in each input."""

    model: nn.Module
    inputs: Callable[[], tuple[Tensor, ...]]
    axes: dict[int, str]


class _Net(nn.Module):
    def __init__(self, compute: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.compute = compute
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs: Tensor) -> Any:
        return self.compute(*self.layers, *inputs)


def _conv(before: int, after: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Conv2d(before, after, 3, stride, 1, groups=groups)


def _classifier(stem: Any, block: Any, head: Any, x: Tensor) -> Any:
    x = F.max_pool2d(stem(x), 3, 2, 1)
    return head((x + block(x)).relu().mean((2, 3)))


def _mobile(wide: Any, depthwise: Any, gate: Any, narrow: Any, x: Tensor) -> Any:
    y = F.hardswish(depthwise(F.relu6(wide(x) * 3)))
    return x + narrow(y * F.hardsigmoid(gate(y.mean((2, 3), keepdim=True))))


def _unet(first: Any, down: Any, up: Any, last: Any, x: Tensor) -> Any:
    skip = F.leaky_relu(first(x), 0.1)
    return last(torch.cat([up(F.elu(down(skip))), skip], 1)).softmax(1)


def _labels(body: Any, x: Tensor) -> Any:
    return F.interpolate(body(x), scale_factor=2, mode="bilinear").argmax(1)


def _upscaler(body: Any, x: Tensor) -> Any:
    y = F.pixel_shuffle(body(F.pad(x, (1, 1, 1, 1), "reflect")), 2)
    return ((y + F.interpolate(x, scale_factor=2)).clamp(0, 1) * 255).byte()


def _detector(body: Any, x: Tensor) -> Any:
    y = body(x).flatten(2).sigmoid()
    return torch.cat([y[:, :2] * 640, (y[:, 2:4] * 2) ** 2 * 90, y[:, 4:]], 1)


def _peaks(body: Any, x: Tensor) -> Any:
    heat = body(x).sigmoid()
    scores, places = (heat * (F.max_pool2d(heat, 3, 1, 1) == heat)).flatten(1).topk(4)
    return scores, places % 12, places // 12


def _attend(qkv: Any, x: Tensor, bias: Tensor | float) -> Tensor:
    q, k, v = qkv(x).reshape(x.shape[0], -1, 3, 2, 4).permute(2, 0, 3, 1, 4).unbind()
    return ((q @ k.transpose(2, 3) * 0.5 + bias).softmax(-1) @ v).transpose(1, 2).flatten(2)


def _encoder(table: Any, qkv: Any, norm: Any, ids: Tensor, mask: Tensor) -> Any:
    x, keep = table(ids), mask[..., None].float()
    x = norm(x + _attend(qkv, x, (1 - mask[:, None, None].float()) * -1e4))
    return F.normalize((x * keep).sum(1) / keep.sum(1))


def _decoder(table: Any, qkv: Any, head: Any, ids: Tensor) -> Any:
    x = table(ids)
    x = x + _attend(qkv, x, torch.full((6, 6), -1e9).triu(1))
    logits = head(x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt())
    return logits.masked_fill(torch.arange(20) % 3 == 0, -1e9)


def _vit(patches: Any, norm: Any, qkv: Any, mlp: Any, x: Tensor) -> Any:
    x = patches(x).flatten(2).transpose(1, 2)
    x = x + _attend(qkv, norm(x), 0)
    return (x + mlp(x))[:, 0]


def _recurrent(lstm: Any, head: Any, x: Tensor) -> Any:
    y, (state, _) = lstm(x)
    return head(y).log_softmax(-1), state


def _audio(filters: Any, gates: Any, x: Tensor) -> Any:
    real, imaginary = filters(x).split(4, 1)
    energy = (real.square() + imaginary.square() + 1e-4).log()
    return F.glu(gates(F.pad(energy, (4, 0))), 1).cumsum(2)


def _stereo(features: Any, left: Tensor, right: Tensor) -> Any:
    a, b = features(left), F.pad(features(right), (3, 0))
    cost = torch.stack([(a - b[..., 3 - d : 15 - d]).abs().sum(1) for d in range(4)], 1)
    return ((-cost).softmax(1) * torch.arange(4.0)[:, None, None]).sum(1), cost.amin(1)


def _warp(flow: Any, x: Tensor) -> Any:
    rows, columns = torch.meshgrid(*[torch.linspace(-1, 1, n) for n in (10, 12)], indexing="ij")
    grid = torch.stack([columns, rows], 2) + flow(x).tanh().permute(0, 2, 3, 1) / 4
    return F.grid_sample(x, grid, align_corners=True)


def _points(embed: Any, head: Any, x: Tensor) -> Any:
    distances = (x[:, :, None] - x[:, None]).square().sum(3)
    y = (-distances).exp() @ embed(x - x.mean(1, keepdim=True)).relu()
    return head(y.amax(1)), distances.sum(2).sqrt()


def _gaussian(body: Any, x: Tensor) -> Any:
    mean, spread = body(x).split(3, 1)
    return torch.where(mean > 0, mean, mean / 5) * 1000, F.softplus(spread) * 1e-6


def _quantised(first: Any, second: Any, x: Tensor) -> Any:
    return second((first(x) * 20).round().clamp(-16, 15) / 20)


def subjects() -> dict[str, Subject]:
    """The models, with weights that are the same each time and that all matter."""

    def noise(*shapes: tuple[int, ...]) -> Callable[[], tuple[Tensor, ...]]:
        return lambda: tuple(torch.randn(shape) for shape in shapes)

    def sentence() -> tuple[Tensor, ...]:
        return torch.randint(20, (2, 6)), (torch.arange(6) < torch.randint(2, 7, (2, 1))).long()

    torch.manual_seed(0)
    chain, linear, image = nn.Sequential, nn.Linear, noise((2, 3, 10, 12))
    batch, spatial = {0: "batch"}, {0: "batch", 2: "height", 3: "width"}
    block = chain(_conv(6, 6), nn.BatchNorm2d(6), nn.ReLU(), _conv(6, 6))
    mobile = nn.Conv2d(3, 8, 1), _conv(8, 8, groups=8), nn.Conv2d(8, 8, 1), nn.Conv2d(8, 3, 1)
    unet = _conv(3, 4), _conv(4, 6, 2), nn.ConvTranspose2d(6, 4, 2, 2), _conv(8, 3)
    mlp = chain(linear(8, 16), nn.GELU(), linear(16, 8))
    volume = chain(
        nn.Conv3d(1, 4, 3, padding=1),
        nn.InstanceNorm3d(4, affine=True),
        nn.PReLU(4),
        nn.AvgPool3d(2),
        nn.Conv3d(4, 4, 1),
        nn.GroupNorm(2, 4),
    )
    made = {
        "classifier": (_Net(_classifier, _conv(3, 6), block, linear(6, 5)), image, spatial),
        "mobile": (_Net(_mobile, *mobile), image, {}),
        "unet": (_Net(_unet, *unet), image, batch),
        "labels": (_Net(_labels, chain(_conv(3, 6), nn.Tanh(), _conv(6, 4))), image, {}),
        "upscaler": (
            _Net(_upscaler, nn.Conv2d(3, 12, 3)),
            lambda: (torch.rand(1, 3, 10, 12),),
            spatial,
        ),
        "detector": (_Net(_detector, chain(_conv(3, 6, 2), nn.SiLU(), _conv(6, 5))), image, {}),
        "peaks": (_Net(_peaks, _conv(3, 1)), image, batch),
        "encoder": (
            _Net(_encoder, nn.Embedding(20, 8), linear(8, 24), nn.LayerNorm(8)),
            sentence,
            {0: "batch", 1: "length"},
        ),
        "decoder": (
            _Net(_decoder, nn.Embedding(20, 8), linear(8, 24), linear(8, 20)),
            lambda: sentence()[:1],
            {},
        ),
        "vit": (_Net(_vit, nn.Conv2d(3, 8, 2, 2), nn.LayerNorm(8), linear(8, 24), mlp), image, {}),
        "recurrent": (
            _Net(_recurrent, nn.LSTM(4, 5, batch_first=True, bidirectional=True), linear(10, 3)),
            noise((1, 7, 4)),
            {},
        ),
        "audio": (
            _Net(_audio, nn.Conv1d(1, 8, 16, 8, bias=False), nn.Conv1d(4, 6, 3, dilation=2)),
            noise((1, 1, 96)),
            {2: "samples"},
        ),
        "stereo": (_Net(_stereo, _conv(3, 4)), noise((1, 3, 10, 12), (1, 3, 10, 12)), {}),
        "warp": (_Net(_warp, _conv(3, 2)), image, batch),
        "points": (_Net(_points, linear(3, 6), linear(6, 2)), noise((2, 9, 3)), {1: "points"}),
        "gaussian": (
            _Net(_gaussian, chain(linear(5, 8), nn.Mish(), linear(8, 6))),
            noise((1, 5)),
            {},
        ),
        "quantised": (_Net(_quantised, _conv(3, 4), _conv(4, 2)), image, {}),
        "volume": (_Net(lambda body, x: body(x), volume), noise((1, 1, 4, 8, 8)), {}),
    }
    with torch.no_grad():
        for model, _, _ in made.values():
            for parameter in model.eval().parameters():
                parameter.add_(torch.randn_like(parameter) / 10)
    return {name: Subject(*parts) for name, parts in made.items()}

"""HITNet_SF, HITNetXL_SF and HITNet_KITTI from zjjMaiMai/TinyHITNet, and copies of them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

import exportable
from exportable.capture.export_call import current_target
from exportable.capture.plain_nodes import zero_padded
from exportable.capture.sizes import fixed, is_static, shape_of, size_tensor
from exportable.ops import conv_same, distance_volume
from exportable.ops.stereo import volumes
from exportable.patches._modules import runs_as
from exportable.targets import TARGETS
from exportable.torch_internals import untraced

#: Pixels along the side of a tile, which has one disparity hypothesis.
TILE = 4
#: The column of the right features that a tile is compared with at disparity 0, past its first.
OFFSET = 1

_FORWARDS = ("7dbe4425d64d", "f139590cf751")
_INITIALISATION_HELPERS = ("same_padding_conv", "make_cost_volume_v2")


@exportable.patch(
    "*:same_padding_conv",
    name="tinyhitnet.hitnet.same_padding",
    model="HITNet",
    upstream=("6edfe9d56d49",),
)
def same_padding(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, stride: Sequence[int]
) -> torch.Tensor:
    """The padding is computed in the graph, from an output size that `math.ceil` freezes."""
    return conv_same(x, weight, bias, stride)


@exportable.patch(
    "*:UpsampleBlock.forward",
    name="tinyhitnet.hitnet.upsample",
    model="HITNet",
    upstream=(
        "7d572cd9b963",
        "9b6a7c092631",
    ),
)
def upsample(self: Any, x: torch.Tensor, skip: torch.Tensor) -> torch.Tensor:
    """The crop to the skip connection is left out of the graph if the example does not need it."""
    layers, last = _split_activation(self.up_conv)
    for layer in layers:
        x = layer(x)
    for axis in (2, 3):
        size, wanted = shape_of(x)[axis], shape_of(skip)[axis]
        if not is_static(size, wanted) or size != wanted:
            x = x.narrow(axis, 0, wanted)
    return _on_both(self.merge_conv, _activate(last, x), skip)


@exportable.patch(
    "*:RefinementNet.forward",
    name="tinyhitnet.hitnet.refinement",
    model="HITNet",
    upstream=("90287ead1d64",),
)
def refinement(self: Any, hypothesis: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    """A concatenation at full resolution is the largest buffer that the runtime holds on to."""
    x = _on_both(self.conv1x1, features, hypothesis)
    return hypothesis + self.convn(self.res_block(self.conv1(x)))


@exportable.patch(
    "*:ResBlock.forward",
    name="tinyhitnet.hitnet.residual",
    model="HITNet",
    upstream=("ce117d55753d",),
    when=lambda call: TARGETS[call.target].cpu_only,
)
def residual(self: Any, x: torch.Tensor) -> torch.Tensor:
    """onnxruntime's CPU provider leaves its blocked layout for a LeakyRelu that follows a sum."""
    return _activate(self.relu, self.conv(x) + x)


@exportable.patch(
    "*:disp_up",
    name="tinyhitnet.hitnet.slanted_planes",
    model="HITNet",
    upstream=("1e15d21767cf",),
    inlines=("make_warp_coef",),
)
def slanted_planes(
    centre: torch.Tensor, slope_x: torch.Tensor, slope_y: torch.Tensor, scale: int, same_level: bool
) -> torch.Tensor:
    """An `lru_cache` keeps tensors from the export, and the model is broken afterwards."""
    if not same_level:
        centre, slope_x, slope_y = centre * scale, slope_x * TILE, slope_y * TILE
    return volumes.planes_to_pixels(centre, slope_x, slope_y, scale)


@exportable.patch(
    "*:warp_and_aggregate",
    name="tinyhitnet.hitnet.warp",
    model="HITNet",
    upstream=("4ee7b550173a",),
    inlines=("disp_up", "make_warp_coef"),
)
def warp(hypothesis: torch.Tensor, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Gather indices are computed again for each channel, and two gathers of six are repeats."""
    centre, slope_x, slope_y = (hypothesis[:, i : i + 1] for i in range(3))
    disparity = volumes.planes_to_pixels(centre, slope_x, slope_y, TILE)
    return volumes.tile_costs(left, right, disparity, TILE)


@exportable.patch(
    "*:InitDispNet.forward",
    name="tinyhitnet.hitnet.initialisation",
    model="HITNet",
    upstream=("8853276d8deb",),
    inlines=_INITIALISATION_HELPERS,
)
def initialisation(
    self: Any,
    left: torch.Tensor,
    right: torch.Tensor,
    disparities: int,
    context: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """The cost volume repeats its features and gather indices, gigabytes of each at 720x1280."""
    layers = self.conv_em, self.relu_conv, self.tile_feautre
    return _best_matches(*layers, left, right, disparities, context)


@exportable.patch(
    "*:LevelInit.forward",
    name="tinyhitnet.hitnet.level_initialisation",
    model="HITNet",
    upstream=("b0fc30971376",),
    inlines=_INITIALISATION_HELPERS,
)
def level_initialisation(
    self: Any, left: torch.Tensor, right: torch.Tensor, context: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each level of HITNet_KITTI repeats its features and gather indices for its cost volume."""
    layers = self.conv_reduce, self.conv_em, self.conv_hyp
    return _best_matches(*layers, left, right, self.max_disp, context)


@exportable.patch(
    "*:make_cost_volume_v2",
    name="tinyhitnet.hitnet.cost_volume",
    model="HITNet",
    upstream=("2bfaee5a280d", "538180230384"),
)
def cost_volume(left: torch.Tensor, right: torch.Tensor, disparities: int) -> torch.Tensor:
    """The cost volume repeats its features and gather indices.

    This serves a copy whose initialisation layer was edited. It still holds every channel of the
    volume at once, so it needs more memory than the patch of the whole layer.
    """
    batch, channels, height, width = shape_of(left)
    columns = volumes.matching_columns(left, right, disparities, TILE, OFFSET)
    matches = right.transpose(2, 3).index_select(2, columns.flatten())
    matches = matches.reshape(batch, channels, disparities, width, height)
    return left.unsqueeze(2) - matches.transpose(3, 4)


@exportable.patch(
    "*:HITNet_SF.forward",
    "*:HITNet_KITTI.forward",
    name="tinyhitnet.hitnet.outputs",
    model="HITNet",
    upstream=_FORWARDS,
    when=lambda call: call.exporter is not None and not call.tensors_only,
)
def outputs(self: Any, left: torch.Tensor, right: torch.Tensor) -> dict[str, Any]:
    """Both exporters refuse the plain number among the outputs."""
    # A subclass may have come here through super(). The last of these is torch's own.
    forwards = [vars(cls)["forward"] for cls in type(self).__mro__ if "forward" in vars(cls)]
    forward = next(filter(_is_upstream, forwards), forwards[-2])
    result = exportable.original(forward)(self, left, right)
    return result | {"tile_size": size_tensor(result["tile_size"], left.device)}


def _is_upstream(forward: Callable[..., Any]) -> bool:
    try:
        return exportable.fingerprint(forward) in _FORWARDS
    except ValueError:
        return False


def _best_matches(
    tiles: nn.Conv2d,
    embed: Callable[[torch.Tensor], torch.Tensor],
    describe: Callable[[torch.Tensor], torch.Tensor],
    left: torch.Tensor,
    right: torch.Tensor,
    disparities: int,
    context: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each tile's hypothesis (cheapest disparity, no slant, descriptor), and all its costs."""
    left = embed(F.conv2d(left, tiles.weight, tiles.bias, TILE))
    right = embed(conv_same(right, tiles.weight, tiles.bias, (TILE, 1)))
    costs = distance_volume(left, right, disparities, stride=TILE, offset=OFFSET)
    disparity = costs.argmin(1, keepdim=True)
    lowest = costs.gather(1, disparity)
    descriptor = describe(torch.cat([lowest, left if context is None else context], 1))
    return torch.cat([zero_padded(disparity.to(costs.dtype), 1, 0, 2), descriptor], 1), costs


def _on_both(layers: nn.Module, first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """`layers` on the channels of both tensors, which a 1x1 convolution can take one by one."""
    match list(layers) if runs_as(layers, nn.Sequential) else None:
        case [
            nn.Conv2d(kernel_size=(1, 1), padding=(0, 0), groups=1) as conv,
            activation,
            *rest,
        ] if (
            runs_as(conv, nn.Conv2d) and "weight" in dict(conv.named_parameters())  # not pruned
        ):
            split = fixed(first.shape[1])
            x = F.conv2d(first, conv.weight[:, :split], conv.bias, conv.stride)
            x = _activate(
                activation, x + F.conv2d(second, conv.weight[:, split:], None, conv.stride)
            )
            for layer in rest:
                x = layer(x)
            return x
    return layers(torch.cat([first, second], 1))


def _split_activation(layers: nn.Module) -> tuple[list[nn.Module], nn.Module]:
    if runs_as(layers, nn.Sequential) and isinstance(layers[-1], nn.LeakyReLU):
        return list(layers)[:-1], layers[-1]
    return [layers], nn.Identity()


def _activate(activation: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    """`activation(x)`, behind an identity convolution where the runtime gains by fusing the two."""
    leaky_image = isinstance(activation, nn.LeakyReLU) and x.dim() == 4
    if leaky_image and current_target().cpu_only:
        channels = fixed(x.shape[1])
        with untraced():
            ones = x.new_ones(channels, 1, 1, 1)
        x = F.conv2d(x, ones, groups=channels)
    return activation(x)

"""MONAI's sliding-window inference, for images and volumes of any size."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

import exportable
from exportable.capture.export_call import ExportCall, current_export, current_target, during
from exportable.capture.markers import OPSET, mark
from exportable.capture.onnx_nodes import can_emit
from exportable.capture.plain_nodes import constant
from exportable.capture.recording import by_tracer
from exportable.capture.sizes import Size, example_value, fixed, is_static, shape_of, size_max
from exportable.ops.flow.sweeps import Sized, Sweep, swept
from exportable.torch_internals import on_real_tensors, tree_leaves, untraced

_TARGET = "monai.inferers.utils:sliding_window_inference"


class _OtherResolution(Exception):
    """The network's output is not as large as its window."""


@exportable.patch(
    _TARGET,
    name="monai.sliding_window",
    model="SlidingWindowInferer",
    upstream=("40717306dc8b",),
    inlines=("_get_scan_interval",),
    # TensorRT wants fixed shapes, which a static export has without a Loop.
    when=lambda call: can_emit(OPSET) and (call.dynamic or not current_target().builds_engine),
)
def sliding_window_inference(
    inputs: torch.Tensor,
    roi_size: Any,
    sw_batch_size: int,
    predictor: Callable[..., Any],
    overlap: Any,
    mode: Any,
    sigma_scale: Any,
    padding_mode: Any,
    cval: float,
    sw_device: Any,
    device: Any,
    progress: bool,
    roi_weight_map: torch.Tensor | None,
    process_fn: Any,
    buffer_steps: int | None,
    buffer_dim: int,
    with_coord: bool,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """The windows are listed in Python, so the graph fits one size, and holds the network once for
    each batch of windows.

    Here a Loop for each axis runs one copy of the network on one window at a time, whatever
    `sw_batch_size` says.
    """
    from monai.data.utils import compute_importance_map
    from monai.utils import ensure_tuple_rep

    shape, rank = shape_of(inputs), inputs.ndim - 2
    if process_fn or with_coord or "condition" in kwargs:
        return NotImplemented
    if isinstance(roi_size, Sequence) and len(roi_size) != rank:
        return NotImplemented
    asked, overlaps = ensure_tuple_rep(roi_size, rank), ensure_tuple_rep(overlap, rank)
    if not is_static(asked) or not all(0 <= share < 1 for share in overlaps):
        return NotImplemented
    roi = [int(n) if n and n > 0 else size for n, size in zip(asked, shape[2:], strict=True)]
    weights = roi_weight_map
    if weights is None:
        if mode != "constant" and not is_static(roi):
            return NotImplemented
        with on_real_tensors():
            sizes = tuple(n if is_static(n) else 1 for n in roi)
            values = compute_importance_map(sizes, mode, sigma_scale, "cpu").numpy()
        weights = constant(values, inputs.dtype, inputs.device)

    lacking = [
        size_max(n - size, 0) if n is not size else 0
        for n, size in zip(roi, shape[2:], strict=True)
    ]
    amounts = [amount for n in reversed(lacking) for amount in (n // 2, n - n // 2)]
    padded = F.pad(inputs, amounts, getattr(padding_mode, "value", padding_mode), cval)
    sizes = tuple(size + n for size, n in zip(shape[2:], lacking, strict=True))
    sweeps = [
        Sweep(axis + 2, sizes[axis], n, max(int(n * (1 - overlaps[axis])), 1))
        for axis, n in enumerate(roi)
        if is_static(n) and not (is_static(sizes[axis]) and sizes[axis] == n)
    ]
    network = _Network(predictor, args, kwargs, weights.to(inputs), bool(buffer_steps))

    def blended(image: Sized) -> list[Sized]:
        run: Callable[[Sized], Sequence[Sized]] = network
        for sweep in reversed(sweeps):
            run = functools.partial(swept, sweep=sweep, function=run)
        *sums, total = run(image)
        return [Sized(part.tensor / total.tensor, part.shape) for part in sums]

    whole = Sized(padded, (shape[0], fixed(shape[1]), *sizes))
    try:
        single = is_static(shape[0]) and shape[0] == 1
        results = blended(whole) if single else swept(whole, Sweep(0, shape[0], 1, 1), blended)
    except _OtherResolution:
        return NotImplemented
    for axis, (size, n) in enumerate(zip(shape[2:], lacking, strict=True), 2):
        if not is_static(n) or n:
            results = [result.part(axis, n // 2, size) for result in results]
    outputs = [result.tensor for result in results]
    if by_tracer():  # which goes on with real values
        with untraced(), during(ExportCall()):
            settings = (overlap, mode, sigma_scale, padding_mode, cval, None, None, False)
            settings += (roi_weight_map, None, buffer_steps, buffer_dim, False, *args)  # type: ignore[assignment]
            real = exportable.original(_TARGET)(
                inputs, roi_size, sw_batch_size, predictor, *settings, **kwargs
            )
        pairs = zip(results, _flat(real)[1], strict=True)
        outputs = [mark("Same", [result.tensor], value, result.shape) for result, value in pairs]
    if network.keys is not None:
        return dict(zip(network.keys, outputs, strict=False))
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


@dataclasses.dataclass
class _Network:
    """Gives each weighted output for one window, and then the weights."""

    predictor: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    weights: torch.Tensor
    first_only: bool
    keys: list[Any] | None = None

    def __call__(self, window: Sized) -> list[Sized]:
        call = current_export()
        # A module that is given nothing but the window sees no size that varies.
        alone = not any(map(torch.is_tensor, tree_leaves((self.args, self.kwargs))))
        if alone and isinstance(self.predictor, nn.Module) and is_static(window.shape):
            call = dataclasses.replace(call, dynamic=False, batch_only=False, ragged=False)
        with during(call):
            self.keys, outputs = _flat(self.predictor(window.tensor, *self.args, **self.kwargs))
        plane: tuple[Size, ...] = window.shape[2:]
        results = []
        for output in outputs[:1] if self.first_only else outputs:
            if [*map(example_value, output.shape[2:])] != [*map(example_value, plane)]:
                raise _OtherResolution
            weighted = output.to(self.weights.dtype) * self.weights
            results.append(Sized(weighted, (1, fixed(output.shape[1]), *plane)))
        return [*results, Sized(self.weights.expand(1, 1, *plane), (1, 1, *plane))]


def _flat(output: Any) -> tuple[list[Any] | None, list[torch.Tensor]]:
    if isinstance(output, Mapping):
        return sorted(output), [output[key] for key in sorted(output)]
    return None, [output] if isinstance(output, torch.Tensor) else list(output)

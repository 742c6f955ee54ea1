"""Repeat a step on tensors of fixed shapes until it says to stop."""

from collections.abc import Callable, Sequence

import torch

from exportable.capture.export_call import ExportCall, during
from exportable.capture.markers import OPSET, mark, scalar
from exportable.capture.onnx_nodes import can_emit
from exportable.capture.recording import by_tracer, is_tracing
from exportable.capture.sizes import size_tensor
from exportable.ops.flow.forms import Form
from exportable.ops.flow.regions import Region, sizes_of
from exportable.ops.flow.truth import as_flag
from exportable.torch_internals import untraced

State = Sequence[torch.Tensor]
#: Gives the next state, and a 0-d bool that says whether to go on.
Step = Callable[..., tuple[State, torch.Tensor]]


def iterated(step: Step, state: State, most: int) -> State:
    """The state after at most `most` steps. Steps after the last one needed must change nothing.

    In an export of ours this is a Loop. Any other capture gets all the steps in a row.
    """
    if not can_emit(OPSET):
        for _ in range(most):
            state, going = step(*state)
            if not is_tracing() and not going:
                break
        return state

    examples = state
    if by_tracer():  # which goes on with real values
        with untraced(), during(ExportCall()):
            examples = iterated(step, state, most)
    region = Region({})
    shapes = [sizes_of(x) for x in state]
    slots = [
        {"slot": slot, **Form("tensor", x, shapes[slot]).attributes()}
        for slot, x in enumerate(state)
    ]
    carried = [
        mark("Carry", [x], x, shape, alike=[x], region=region.number, **slot)
        for x, shape, slot in zip(state, shapes, slots, strict=True)
    ]
    after, going = step(*carried)
    inputs = [size_tensor(most), as_flag(True), going]
    inputs += [x for pair in zip(state, after, strict=True) for x in pair]
    handle = mark("Repeat", inputs, scalar(torch.float32), regions=[region.number], counted=1)
    return [
        mark("Exit", [handle], example, shape, alike=[x], **slot)
        for x, example, shape, slot in zip(state, examples, shapes, slots, strict=True)
    ]

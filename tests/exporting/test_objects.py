"""Tensors inside any object count, in inputs and outputs."""

import dataclasses
import io

import onnx
import pytest
import torch
from torch import nn

import exportable
from support import Graph


class Memory:
    def __init__(self, past):
        self.past, self.note = past, "text"


@dataclasses.dataclass
class Result:
    y: torch.Tensor
    by_level: dict
    memory: Memory
    nothing: None = None


class Net(nn.Module):
    def forward(self, x, memory, levels):
        memory.past = torch.cat([memory.past, x])
        return Result(x + memory.past.sum(0), {(0, 1): levels[8] * 2, 2.5: -x}, memory)


def inputs(rows=2):
    return torch.randn(3, 4), Memory(torch.randn(rows, 4)), {8: torch.randn(1)}


def test_export(tmp_path, exporter):
    args, axes = inputs(), {"memory_past": {0: "past"}}
    report = exportable.export(
        Net(), args, tmp_path / "m.onnx", dynamo=exporter == "dynamo", dynamic_axes=axes
    )
    assert report.ok and len(args[1].past) == 2
    assert (list(report.inputs), len(report.outputs)) == (["x", "memory_past", "levels"], 4)
    assert exportable.verify(Net(), tmp_path / "m.onnx", args).ok and len(args[1].past) == 2


@pytest.mark.filterwarnings("ignore:Saving ONNX")
def test_patched(exporter):
    model, args, file = Net().eval(), inputs(), io.BytesIO()
    names, axes = ["input0", "input1", "input2"], {"input1": {0: "past"}}
    with exportable.patched(model, strict=True):
        torch.onnx.export(
            model, args, file, input_names=names, dynamic_axes=axes, dynamo=exporter == "dynamo"
        )
    x, memory, levels = inputs(5)
    got = Graph(onnx.load_from_string(file.getvalue()))(x, memory.past, levels[8])
    want = model(x, memory, levels)
    torch.testing.assert_close(
        list(map(torch.from_numpy, got)), [want.y, *want.by_level.values(), memory.past]
    )
    assert len(args[1].past) == 2


def test_patched_with_a_dataclass_only_in_the_output(exporter, tmp_path):
    @dataclasses.dataclass
    class Pair:
        low: torch.Tensor
        high: torch.Tensor

    class Ends(nn.Module):
        def forward(self, x):
            return Pair(x.amin(0), x.amax(0))

    model, x, path = Ends().eval(), torch.randn(3, 4), tmp_path / "m.onnx"
    with exportable.patched(model, strict=True):
        program = torch.onnx.export(model, (x,), path, dynamo=exporter == "dynamo")
    assert exportable.verify(model, path, x).ok
    assert program is None or isinstance(program.exported_program.module()(x), Pair)

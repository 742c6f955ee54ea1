"""Plant faults in right graphs, and count those that `verify` catches.

python -m benchmarks.mutation --faults 100 --exporters tracer,dynamo
"""

import collections
import contextlib
import dataclasses
import random
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
import typer

import exportable
from benchmarks.mutation_models import Subject, subjects
from exportable.verification.judge import Judge

#: A fault counts if it changes an output by this share of that output's largest magnitude.
_MATTERS = 0.01
_OTHER_OPERATORS = {"Add": "Sub", "Sub": "Add", "Mul": "Add", "Div": "Mul", "Sigmoid": "Tanh"} | {
    "Relu": "Abs",
    "Greater": "GreaterOrEqual",
    "Round": "Floor",
    "ReduceMax": "ReduceMin",
    "ReduceMean": "ReduceSum",
}
_OTHER_TEXTS = {
    b"linear": b"nearest",
    b"nearest": b"linear",
    b"reflect": b"edge",
    b"constant": b"edge",
    b"zeros": b"border",
    b"half_pixel": b"align_corners",
    b"floor": b"ceil",
    b"none": b"tanh",
}
Feed = dict[str, np.ndarray]


def _attribute(graph: onnx.GraphProto, rng: random.Random, axis: bool = False) -> str:
    node, item = rng.choice(
        [
            (node, item)
            for node in graph.node
            for item in node.attribute
            if node.op_type != "Constant" and (item.name in ("axis", "axes", "perm")) == axis
        ]
    )
    if item.type == item.FLOAT:
        item.f *= rng.choice([0, 0.9, 1.1, 2, 100])
    elif item.type == item.INT:
        item.i = item.i + rng.choice([-1, 1]) if axis or item.i > 1 else 1 - item.i
    elif item.type == item.STRING:
        item.s = _OTHER_TEXTS.get(item.s, item.s)
    elif item.name == "pads":  # the same size, with the window in another place
        place = rng.randrange(len(item.ints) // 2)
        item.ints[place] += 1
        item.ints[place + len(item.ints) // 2] -= 1
    else:
        item.ints[:] = rng.sample(list(item.ints), len(item.ints))
    return f"{item.name} of {node.name}"


def _constant(graph: onnx.GraphProto, rng: random.Random) -> str:
    tensors = [(t.name, t) for t in graph.initializer]
    tensors += [(n.name, a.t) for n in graph.node for a in n.attribute if a.type == a.TENSOR]
    name, tensor = rng.choice(tensors)
    array = onnx.numpy_helper.to_array(tensor).copy()
    flat = array.reshape(-1)
    place: Any = rng.choice([slice(None), rng.choice(range(flat.size))])
    if array.dtype.kind == "f":
        flat[place] *= rng.choice([0, -1, 0.9, 1.03, 2])
    else:
        flat[place] = (
            ~flat[place] if array.dtype == bool else np.add(flat[place], rng.choice([-1, 1]))
        )
    tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    return f"{name}[{':' if isinstance(place, slice) else place}]"


def _dropped_node(graph: onnx.GraphProto, rng: random.Random) -> str:
    node = rng.choice([n for n in graph.node if n.input and len(n.output) == 1])
    node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output, node.name))
    return node.name


def _swapped_inputs(graph: onnx.GraphProto, rng: random.Random) -> str:
    node = rng.choice([n for n in graph.node if len(n.input) > 1])
    a, b = rng.sample(range(len(node.input)), 2)
    node.input[a], node.input[b] = node.input[b], node.input[a]
    return node.name


def _operator(graph: onnx.GraphProto, rng: random.Random) -> str:
    node = rng.choice([n for n in graph.node if n.op_type in _OTHER_OPERATORS])
    node.op_type = _OTHER_OPERATORS[node.op_type]
    return node.name


MUTATIONS: dict[str, Callable[[onnx.GraphProto, random.Random], str]] = {
    "attribute": _attribute,
    "constant": _constant,
    "axis": lambda graph, rng: _attribute(graph, rng, axis=True),
    "dropped node": _dropped_node,
    "swapped inputs": _swapped_inputs,
    "operator": _operator,
}


def _mutants(
    proto: onnx.ModelProto, rng: random.Random
) -> Iterator[tuple[str, str, onnx.ModelProto]]:
    """Distinct mutants with their kind and place, until new ones are hard to come by."""
    seen, repeats = {proto.SerializeToString()}, 0
    while (repeats := repeats + 1) < 100:
        kind, mutant = rng.choice(list(MUTATIONS)), onnx.ModelProto()
        mutant.CopyFrom(proto)
        del mutant.graph.value_info[:]
        with contextlib.suppress(IndexError):  # the graph has no place for that kind
            place = MUTATIONS[kind](mutant.graph, rng)
            if (content := mutant.SerializeToString()) not in seen:
                seen.add(content)
                repeats = 0
                yield kind, place, mutant


def _probes(subject: Subject, count: int) -> Iterator[Feed]:
    """Inputs that share no code with `verify`: noise of several sizes, blurred, and with zeros."""
    for index in range(count):
        inputs = []
        for x in subject.inputs():
            if x.is_floating_point():
                if index % 3 == 1 and x.ndim == 4:
                    x = F.avg_pool2d(x, 5, 1, 2, count_include_pad=False)
                x = x * (1, 0.3, 1, 2)[index % 4] * (index % 5 != 4 or torch.rand_like(x) < 0.5)
            inputs.append(x.numpy())
        yield {f"input{i}": x for i, x in enumerate(inputs)}


def _outputs(proto: onnx.ModelProto, probes: list[Feed]) -> list[list[np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    quiet = onnxruntime.RunOptions()
    quiet.log_severity_level = 4
    return [session.run(None, feed, quiet) for feed in probes]


def _matters(right: list[list[np.ndarray]], got: list[list[np.ndarray]]) -> bool | None:
    """Whether an output changed by over 1 % of its scale. None if a shape did, which is easy."""
    pairs = [pair for both in zip(right, got, strict=True) for pair in zip(*both, strict=True)]
    if any(a.shape != b.shape for a, b in pairs):
        return None
    for a, b in pairs:
        a = a.astype(np.float64)
        scale = np.abs(a[np.abs(a) < 1e8]).max()  # not that of a mask's fill value
        if not (np.abs(a - b) <= _MATTERS * np.maximum(scale, np.abs(a))).all():
            return True
    return False


@dataclasses.dataclass
class Tally:
    """The right graphs and the faults that mattered, and those of each that were misjudged."""

    graphs: int = 0
    false_alarms: list[str] = dataclasses.field(default_factory=list)
    planted: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    missed: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        total = self.planted.total()
        caught = total - len(self.missed)
        kinds = ", ".join(f"{count} {kind}" for kind, count in self.planted.most_common())
        lines = [
            f"caught {caught} of {total} faults ({caught / max(total, 1):.1%}): {kinds}",
            *(f"  missed: {fault}" for fault in self.missed),
            f"false alarms on {len(self.false_alarms)} of {self.graphs} right graphs",
            *self.false_alarms,
        ]
        return "\n".join(lines)


def _export(subject: Subject, example: tuple[Any, ...], path: Path, exporter: str) -> None:
    names = [f"input{i}" for i in range(len(example))]
    axes: dict[str, Any] = {"dynamic_axes": dict.fromkeys(names, subject.axes)}
    if exporter == "dynamo":
        dims = dict.fromkeys(subject.axes, torch.export.Dim.AUTO)
        axes = {"dynamic_shapes": ((dims,) * len(names),), "external_data": False}
    with warnings.catch_warnings(action="ignore"):
        dynamo = exporter == "dynamo"
        torch.onnx.export(
            subject.model, example, path, input_names=names, dynamo=dynamo, verbose=False, **axes
        )


def measure(faults: int, exporters: list[str], probes: int = 100, seed: int = 0) -> Tally:
    """Plant up to `faults` that matter in each graph. Mutants that don't run are not counted."""
    tally = Tally()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        for name, subject in subjects().items():
            for exporter in exporters:
                torch.manual_seed(seed)
                example, feeds = subject.inputs(), list(_probes(subject, probes))
                _export(subject, example, path, exporter)
                report = exportable.verify(subject.model, path, example)
                tally.graphs += 1
                if not report.ok or any(f.severity == "warning" for f in report.findings):
                    tally.false_alarms.append(f"{name}, {exporter}: {report}")
                    continue
                proto = onnx.load(path)
                right, enough = _outputs(proto, feeds), tally.planted.total() + faults
                for kind, place, mutant in _mutants(proto, random.Random(f"{name} {seed}")):
                    try:
                        onnx.checker.check_model(mutant, full_check=True)
                        got = _outputs(mutant, feeds)
                    except Exception:
                        continue
                    if _matters(right, got):
                        tally.planted[kind] += 1
                        # The trials are those of `verify`, up to the first that fails.
                        trials = Judge(subject.model, mutant, example).run_plan()
                        if not any(trial.failed for trial in trials):
                            tally.missed.append(f"{name}, {exporter}: {kind}, {place}")
                    if tally.planted.total() == enough:
                        break
    return tally


def main(
    faults: Annotated[int, typer.Option(help="The most faults to plant in one graph.")] = 100,
    exporters: Annotated[str, typer.Option(help="Who makes the graphs.")] = "tracer,dynamo",
    probes: Annotated[int, typer.Option(help="Inputs that show if a fault matters.")] = 100,
    seed: Annotated[int, typer.Option(help="Chooses the examples and the faults.")] = 0,
) -> None:
    tally = measure(faults, exporters.split(","), probes, seed)
    print(tally)
    raise typer.Exit(bool(tally.false_alarms) or len(tally.missed) > tally.planted.total() / 100)


if __name__ == "__main__":
    typer.run(main)

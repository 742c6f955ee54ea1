"""What the forks do: run the eager reference, export, simplify and verify."""

import contextlib
import dataclasses
import gc
import importlib
import io
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

import exportable
from benchmarks.processes import Failure
from benchmarks.settings import PROVIDERS, Settings
from exportable.arguments import trees
from exportable.cli.loading import Job, load
from exportable.cli.spec import ModelSpec
from exportable.cli.terminal import UsageError
from exportable.torch_internals import tree_leaves

_preloaded = False


def preload(spec: ModelSpec) -> None:
    """Pay for imports and first calls here, so that no fork has them in its time or memory."""
    global _preloaded
    library = {"timm": "timm", "monai": "monai.networks.nets"}.get(spec.source_and_name()[0])
    for module in filter(None, ("torchvision", "onnxsim", "onnxslim", library)):
        with contextlib.suppress(ImportError):  # The job that needs it reports that.
            importlib.import_module(module)
    if not _preloaded:
        _preloaded = True
        torch.set_num_threads(1)  # A fork cannot use a pool of threads that its parent started.
        example = torch.ones(2, 2)
        job = Job(torch.nn.Linear(2, 2).eval(), (example,), {"x": example}, {}, "random", ())
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
            for exporter in ("tracer", "dynamo"):
                _export(job, exporter, "cpu", None, Path(folder, "model.onnx"))
    gc.collect()
    gc.freeze()  # A fork's collector would otherwise copy every page of the parent.


def prepare(spec: ModelSpec, threads: int) -> Job:
    """The model, with no constant weights: they hide faults, and simplifiers fold them away."""
    torch.set_num_threads(threads)
    job = load(spec)
    if job.weights in ("random", "constructor"):
        with torch.no_grad():
            for name, weights in job.model.named_parameters():
                is_table = "rel_pos" in name or "relative_position" in name
                if weights.is_floating_point() and (
                    is_table or (weights == weights.flatten()[:1]).all()
                ):
                    weights.add_(torch.randn_like(weights), alpha=0.2 if is_table else 0.05)
    return job


def gpu_name() -> str:
    if PROVIDERS["cuda"] not in onnxruntime.get_available_providers():
        raise Failure("failed", "onnxruntime has no CUDA provider. Install the extra `gpu`")
    return torch.cuda.get_device_name()


def save_outputs(path: Path, outputs: Any) -> None:
    np.savez(path, *(np.asarray(y) for y in tree_leaves(outputs) if y is not None))


def reference(spec: ModelSpec, threads: int, folder: Path) -> dict[str, Any]:
    """Save inputs that no export sees and the eager outputs for them, and count multiply-adds."""
    try:
        job = prepare(spec, threads)
        # The same kind of values in other places, so that data frozen into a graph shows.
        for tensor in job.inputs.values():
            tensor.copy_(tensor.flatten().flip(0).view(tensor.shape))
        inputs: dict[str, Any] = {name: tensor.numpy() for name, tensor in job.inputs.items()}
        np.savez(folder / "inputs.npz", **inputs)
        job.model.requires_grad_(False)
        torch.backends.mha.set_fastpath_enabled(False)  # The counter cannot see into fused kernels.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            outputs = job.run()
    except UsageError as error:
        raise Failure("bad input", str(error)) from error
    save_outputs(folder / "expected.npz", outputs)
    return {
        "multiply_adds": counter.get_total_flops() // 2,
        "inputs": {name: list(tensor.shape) for name, tensor in job.inputs.items()},
        "dynamic": bool(job.dynamic_axes),
    }


def export(spec: ModelSpec, settings: Settings, exporter: str, ours: bool, path: Path) -> float:
    """Seconds to export. Ours in float16 takes `exportable.export`, which also verifies."""
    job = prepare(spec, settings.threads)
    if settings.precision == "float32":
        return _export(job, exporter, settings.target if ours else None, settings.opset, path)
    if not ours:
        return _export(_halved(job, settings.device), exporter, None, settings.opset, path)
    start = time.perf_counter()
    exportable.export(
        job.model,
        job.args,
        path,
        dynamo=exporter == "dynamo",
        input_names=list(job.inputs),
        dynamic_axes=job.dynamic_axes or None,
        opset_version=settings.opset,
        target=settings.target,
        precision="float16",
        io_precision="float16",
    )
    return time.perf_counter() - start


def _halved(job: Job, device: str) -> Job:
    inputs = {
        name: x.to(device, torch.float16 if x.is_floating_point() else x.dtype)
        for name, x in job.inputs.items()
    }
    moved = {id(job.inputs[name]): x for name, x in inputs.items()}
    args = trees.mapped(lambda x: moved[id(x)], job.args)
    return dataclasses.replace(job, model=job.model.to(device).half(), args=args, inputs=inputs)


def _export(job: Job, exporter: str, target: str | None, opset: int | None, path: Path) -> float:
    options: dict[str, Any] = {}
    if job.dynamic_axes and exporter == "tracer":
        options["dynamic_axes"] = job.dynamic_axes
    elif job.dynamic_axes:
        shapes = torch.export.ShapesCollection()
        for name, axes in job.dynamic_axes.items():
            shapes[job.inputs[name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        options["dynamic_shapes"] = shapes.dynamic_shapes(job.model, job.args)
    start = time.perf_counter()
    with (
        warnings.catch_warnings(action="ignore"),
        exportable.patched(job.model, target=target) if target else contextlib.nullcontext(),
    ):
        torch.onnx.export(
            job.model,
            job.args,
            path,
            dynamo=exporter == "dynamo",
            input_names=list(job.inputs),
            opset_version=opset,
            verbose=False,
            **options,
        )
    return time.perf_counter() - start


def simplify(tool: str, source: Path, path: Path) -> float:
    """Seconds for `tool`, with its defaults, to read `source` and write `path`."""
    library = importlib.import_module(tool)
    start = time.perf_counter()
    model = onnx.load(source)
    onnx.save(library.slim(model) if tool == "onnxslim" else library.simplify(model)[0], path)
    return time.perf_counter() - start


def count_nodes(path: Path) -> int:
    """Nodes other than Constant, those in subgraphs included."""
    pending, count = [onnx.load(path, load_external_data=False).graph], 0
    while pending:
        for node in pending.pop().node:
            count += node.op_type != "Constant"
            pending += [item.g for item in node.attribute if item.type == item.GRAPH]
    return count


def verifies(spec: ModelSpec, settings: Settings, path: Path) -> bool:
    job = prepare(spec, settings.threads)
    axes, provider = job.dynamic_axes or None, settings.device
    return exportable.verify(job.model, path, job.args, dynamic_axes=axes, provider=provider).ok


def write_matmul(folder: Path, side: int, precision: str) -> None:
    """A graph of one product of square matrices, one of them constant, and its input."""
    matrix = np.random.default_rng(0).standard_normal((side, side), dtype=np.float32)
    matrix = matrix.astype(precision)
    kind = onnx.helper.np_dtype_to_tensor_dtype(matrix.dtype)
    x, y = (onnx.helper.make_tensor_value_info(name, kind, matrix.shape) for name in "xy")
    node = onnx.helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = onnx.helper.make_graph([node], "matmul", [x], [y])
    graph.initializer.append(onnx.numpy_helper.from_array(matrix, "w"))
    opsets = [onnx.helper.make_opsetid("", 17)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", x=matrix)

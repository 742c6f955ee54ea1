"""Running a graph in onnxruntime or OpenVINO, in full precision and with telemetry off."""

import importlib
import os
import sys
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import torch

from exportable.findings import ExportError
from exportable.passes.reading import Source, read
from exportable.targets import TARGETS, target_named
from exportable.verification.graphs import UnusableGraph

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
Feed = Mapping[str, np.ndarray]


class Runtime(NamedTuple):
    """A loaded graph. `run` gives its outputs in order, with sequences flattened."""

    name: str
    run: Callable[[Feed], list[np.ndarray]]
    #: Providers that were tried first, unasked, and why each did not start.
    passed_over: tuple[str, ...] = ()


def brief(error: BaseException, length: int = 300) -> str:
    """An exception's message on one line. Runtimes put the cause last, so the middle is cut."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= length else f"{text[: length // 2]} ... {text[-length // 2 :]}"


def require(target: str, provider: str | None) -> None:
    """Raise unless a graph can be run for `target` on `provider` here."""
    if target_named(target).runtime == "onnxruntime":
        _providers(target, provider)
    elif provider is not None:
        raise ValueError("provider chooses a part of onnxruntime: leave it out for target openvino")
    else:
        _openvino()


def load(graph: Source, target: str = "onnxruntime", provider: str | None = None) -> Runtime:
    require(target, provider)
    if TARGETS[target].runtime == "openvino":
        return _load_openvino(graph)
    *preferred, last = _providers(target, provider)
    passed_over: list[str] = []
    for choice in preferred:
        try:
            return load_onnxruntime(graph, choice)._replace(passed_over=tuple(passed_over))
        except UnusableGraph:
            raise
        except ExportError as error:
            passed_over.append(str(error))
    return load_onnxruntime(graph, last)._replace(passed_over=tuple(passed_over))


def load_onnxruntime(graph: Source, provider: str = CPU, *, optimize: bool = True) -> Runtime:
    session = _session(graph, provider, optimize=optimize)

    def run(feed: Feed) -> list[np.ndarray]:
        outputs = session.run(None, dict(feed))
        return [y for out in outputs for y in (out if isinstance(out, list) else [out])]

    return Runtime(f"onnxruntime {_onnxruntime().__version__}, {provider}", run)


def _session(graph: Source, provider: str, *, optimize: bool) -> Any:
    ort = _onnxruntime()
    options = ort.SessionOptions()
    options.enable_cpu_mem_arena = False
    options.enable_mem_pattern = False
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    chain = [TENSORRT, CUDA] if provider == TENSORRT else [provider]
    providers = [(name, {"use_tf32": "0"} if name == CUDA else {}) for name in chain]
    try:
        session = ort.InferenceSession(_content(graph), options, providers, enable_fallback=False)
    except Exception as error:
        if provider != CPU and not _starts(ort, providers):
            raise ExportError(f"{provider} did not start: {brief(error)}") from error
        message = f"onnxruntime cannot load the graph: {brief(error)}"
        raise UnusableGraph.because("load-error", message) from error
    session.disable_fallback()
    if (actual := session.get_providers()[0]) != provider:
        raise ExportError(
            f"{provider} did not start, and onnxruntime fell back to {actual}: "
            "check the driver and the libraries that the provider needs"
        )
    return session


def inner_values(graph: Source, feed: Feed, names: Collection[str]) -> dict[str, np.ndarray]:
    """Values from inside the graph, as onnxruntime's CPU provider computes them unoptimised."""
    model = ir.external_data.load_to_model(read(graph).clone())
    known = ir.convenience.create_value_mapping(model.graph)
    model.graph.outputs[:] = [known[name] for name in names]
    values = _session(model, CPU, optimize=False).run(None, dict(feed))
    return {n: v for n, v in zip(names, values, strict=True) if isinstance(v, np.ndarray)}


def _starts(ort: ModuleType, providers: list[Any]) -> bool:
    """Whether the first provider can load any graph, which tells its faults from a graph's."""
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    content = onnx.parser.parse_model(text).SerializeToString()
    try:
        session = ort.InferenceSession(content, providers=providers, enable_fallback=False)
    except Exception:
        return False
    return bool(session.get_providers()[0] == providers[0][0])


def _content(graph: Source) -> bytes | str:
    if isinstance(graph, ir.Model):
        graph = ir.to_proto(graph)
    return graph.SerializeToString() if isinstance(graph, onnx.ModelProto) else os.fspath(graph)


def _providers(target: str, provider: str | None) -> list[str]:
    """The providers to try, in order."""
    available = _onnxruntime().get_available_providers()
    if provider is None:
        wanted = TARGETS[target].providers
        return [*(p for p in wanted if p in available and torch.cuda.is_available()), CPU]
    spellings = (provider.lower(), f"{provider.lower()}executionprovider")
    if TARGETS[target].cpu_only and CPU.lower() not in spellings:
        raise ValueError(f"target cpu runs on {CPU}: use target onnxruntime for {provider}")
    if not (matches := [name for name in available if name.lower() in spellings]):
        raise ExportError(
            f"this onnxruntime has no provider {provider}, only {', '.join(available)}. "
            'CUDA and TensorRT come with pip install ".[gpu]" in the clone of exportable'
        )
    return matches


def _onnxruntime() -> ModuleType:
    if "onnxruntime" not in sys.modules:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        ort = importlib.import_module("onnxruntime")
    except ImportError as error:
        raise ExportError(
            "verifying needs onnxruntime. In the clone of exportable, run either "
            'pip install ".[cpu]" or pip install ".[gpu]" (not both: they overwrite each other)'
        ) from error
    ort.disable_telemetry_events()
    return ort


def _openvino() -> ModuleType:
    """OpenVINO without its converter, which reports to an analytics service when imported."""
    converter = "openvino.tools.ovc"
    block = "openvino" not in sys.modules and converter not in sys.modules
    if block:
        sys.modules[converter] = None  # type: ignore[assignment]
    try:
        openvino = importlib.import_module("openvino")
    except ImportError as error:
        raise ExportError(
            'OpenVINO is not installed: run pip install ".[openvino]" in the clone of exportable'
        ) from error
    finally:
        if block:
            del sys.modules[converter]

    def convert_model(*args: Any, **kwargs: Any) -> Any:
        """OpenVINO's converter, imported when it is first called."""
        return importlib.import_module(converter).convert_model(*args, **kwargs)

    vars(openvino).setdefault("convert_model", convert_model)
    return openvino


def _load_openvino(graph: Source) -> Runtime:
    openvino = _openvino()
    core = openvino.Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "EXECUTION_MODE_HINT": "ACCURACY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    try:
        compiled = core.compile_model(core.read_model(_content(graph)), "CPU", settings)
    except Exception as error:
        message = f"OpenVINO cannot load the graph: {brief(error, 500)}"
        raise UnusableGraph.because("load-error", message) from error

    def run(feed: Feed) -> list[np.ndarray]:
        # An input that the graph passes straight on has its output's name as well.
        given = {
            index: feed[name]
            for index, port in enumerate(compiled.inputs)
            for name in port.get_names() & feed.keys()
        }
        # A request that has failed once cannot be trusted again.
        request = compiled.create_infer_request()
        request.infer(given)
        return [np.array(tensor.data) for tensor in request.output_tensors]

    return Runtime(f"OpenVINO {openvino.__version__.split('-')[0]}, CPU, float32", run)

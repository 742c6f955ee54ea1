"""Running a graph in onnxruntime or OpenVINO, in full precision and with telemetry off."""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import io
import math
import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import torch

from exportable.findings import ExportError
from exportable.passes.reading import Source, read
from exportable.targets import TARGETS, target_named
from exportable.verification import bounds
from exportable.verification.graphs import UnusableGraph

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
Feed = Mapping[str, np.ndarray]
_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_REALS = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(bfloat16)": _BFLOAT16}
#: A graph may take this many seconds, plus this many times as long as the model.
_SECONDS, _TIMES = 10, 200
#: Chooses among NVIDIA's packages. Each has a builder, and full TensorRT comes first.
BUILDER_VARIABLE, _BUILDERS = "EXPORTABLE_TENSORRT", ("tensorrt", "tensorrt_rtx")
INSTALL_BUILDER = (
    'run pip install ".[tensorrt-rtx]" in the clone of exportable, or pip install tensorrt'
)
_NEEDS = {
    CUDA: '. With a CPU build of torch, pip install "onnxruntime-gpu[cuda,cudnn]" brings CUDA',
    TENSORRT: ". The extra gpu has the provider, but not TensorRT's own libraries",
}


class Runtime(NamedTuple):
    """A loaded graph. `run` gives its outputs in order, with sequences flattened."""

    name: str
    run: Callable[[Feed], list[np.ndarray]]
    #: Providers that were tried first, unasked, and why each did not start.
    passed_over: tuple[str, ...] = ()
    #: Ends a run that is under way in another thread.
    stop: Callable[[], Any] = lambda: None
    on_gpu: bool = False
    #: The name and operator of each node that a GPU provider left to the CPU. None if not known.
    on_cpu: tuple[tuple[str, str], ...] | None = ()
    #: Others that must give the right outputs too: in every trial, and at the example.
    beside: "Runtime | None" = None
    at_example: "Runtime | None" = None
    #: Why the graph itself did not load, if only an emulation of it runs.
    refusal: str = ""

    def bounded(self, feed: Feed, model_seconds: float) -> list[np.ndarray]:
        """`run`, which Ctrl-C can end. Raises `Overrun` if it takes far longer than the model."""
        seconds = _SECONDS + _TIMES * model_seconds
        if TENSORRT in self.name:  # the first run at each shape builds an engine
            seconds = math.inf
        elif self.on_gpu:  # and here it searches for kernels
            seconds *= 10
        return bounds.within(seconds, functools.partial(self.run, feed), self.stop)


def brief(error: BaseException | str, length: int = 300) -> str:
    """An exception's message on one line. Runtimes put the cause last, so the middle is cut."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= length else f"{text[: length // 2]} ... {text[-length // 2 :]}"


def require(target: str, provider: str | None) -> None:
    """Raise unless a graph can be run for `target` on `provider` here."""
    if target_named(target).builds_engine:
        tensorrt_builders()
    if target_named(target).runtime == "onnxruntime":
        _providers(target, provider)
    elif provider is not None:
        raise ValueError("provider chooses a part of onnxruntime: leave it out for target openvino")
    else:
        _openvino()


def tensorrt_builders() -> list[str]:
    """The packages that can build an engine here, best first. None of them is imported."""
    chosen = os.environ.get(BUILDER_VARIABLE, "").replace("-", "_")
    if chosen not in ("", "none", *_BUILDERS):
        choices = f"{', '.join(_BUILDERS)} or none"
        raise ValueError(f"{BUILDER_VARIABLE} must be {choices}, not {chosen!r}")
    specs = (importlib.util.find_spec(name) for name in _BUILDERS if chosen in ("", name))
    # A script or a folder of the user's may have such a name too.
    return [s.name for s in specs if s and s.origin and s.submodule_search_locations]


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


def load_onnxruntime(
    graph: Source, provider: str = CPU, *, optimize: bool = True, in_order: bool = False
) -> Runtime:
    """With `in_order`, the nodes run in the order of the file."""
    session = _Session(graph, provider, optimize=optimize, in_order=in_order)

    def run(feed: Feed) -> list[np.ndarray]:
        return [y for out in session.run(feed) for y in (out if isinstance(out, list) else [out])]

    name = f"onnxruntime {_onnxruntime().__version__}, {provider}"
    on_gpu = provider in (CUDA, TENSORRT)
    on_cpu = session.on_cpu() if on_gpu else ()
    return Runtime(name, run, stop=session.stop, on_gpu=on_gpu, on_cpu=on_cpu)


class _Session:
    """A session of onnxruntime that can be stopped, and has only the memory that is to spare."""

    def __init__(
        self, graph: Source, provider: str, *, optimize: bool, in_order: bool = False
    ) -> None:
        ort = self._ort = _onnxruntime()
        self._room = bounds.spare_bytes()
        self._options = ort.RunOptions()
        # Only an arena has a limit, and only a shared one can be given it. The session keeps the
        # one that it finds, so an empty one with no limit then takes its place.
        self._share_arena(self._room)
        try:
            self._session = _session(graph, provider, optimize=optimize, in_order=in_order)
        finally:
            self._share_arena(0)
        self._types = {port.name: port.type for port in self._session.get_inputs()}
        ports = (*self._types.values(), *(port.type for port in self._session.get_outputs()))
        self._has_bfloat16 = "tensor(bfloat16)" in ports

    def _share_arena(self, limit: int) -> None:
        ort = self._ort
        kind = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR
        ort.create_and_register_allocator(
            ort.OrtMemoryInfo("Cpu", kind, 0, ort.OrtMemType.DEFAULT),
            ort.OrtArenaCfg({"max_mem": limit, "arena_extend_strategy": 1}),  # only as requested
        )

    def run(self, feed: Feed) -> list[Any]:
        self._options = options = self._ort.RunOptions()
        options.log_severity_level = 4
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        given = {k: np.asarray(x, _REALS.get(self._types.get(k, ""))) for k, x in feed.items()}
        try:
            if not self._has_bfloat16:
                return list(self._session.run(None, given, options))
            held = {name: np.asarray(x, order="C") for name, x in given.items()}
            wrapped = {name: self._wrapped(x) for name, x in held.items()}
            return [*map(_unwrapped, self._session.run_with_ort_values(None, wrapped, options))]
        except Exception as error:
            if not re.search(r"bfc_arena|Failed to allocate|bad.alloc", str(error)):
                raise
            raise bounds.Overrun(
                f"the graph needs more memory than the {self._room / 2**30:.1f} GB that are to "
                f"spare here: {brief(error, 200)}"
            ) from error

    def _wrapped(self, x: np.ndarray) -> Any:
        """onnxruntime takes and gives bfloat16 only as an `OrtValue`, which shares the memory."""
        kind = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        bits = x.view(np.uint16) if x.dtype == _BFLOAT16 else x
        return self._ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, kind)

    def stop(self) -> None:
        self._options.terminate = True

    def on_cpu(self) -> tuple[tuple[str, str], ...] | None:
        if not hasattr(self._session, "get_provider_graph_assignment_info"):  # an old onnxruntime
            return None
        parts = self._session.get_provider_graph_assignment_info()
        return tuple((n.name, n.op_type) for p in parts if p.ep_name == CPU for n in p.get_nodes())


def _unwrapped(value: Any) -> np.ndarray:
    if value.data_type() != "tensor(bfloat16)":
        return np.asarray(value.numpy())
    count = math.prod(value.shape())
    content = ctypes.string_at(value.data_ptr(), 2 * count) if count else b""
    return np.frombuffer(content, _BFLOAT16).astype(np.float32).reshape(value.shape())


def _session(graph: Source, provider: str, *, optimize: bool, in_order: bool) -> Any:
    ort = _onnxruntime()
    options = ort.SessionOptions()
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False
    options.log_severity_level = 4
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if in_order:
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if provider in (CUDA, TENSORRT):
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if torch.version.cuda is None:  # else torch has loaded CUDA's libraries
            with contextlib.redirect_stdout(io.StringIO()):
                ort.preload_dlls()
    chain = [TENSORRT, CUDA] if provider == TENSORRT else [provider]
    providers = [(name, {"use_tf32": "0"} if name == CUDA else {}) for name in chain]
    try:
        session = ort.InferenceSession(_content(graph), options, providers, enable_fallback=False)
    except Exception as error:
        if provider != CPU and not _starts(ort, providers):
            message = f"{provider} did not start: {brief(error).rstrip('.')}"
            raise ExportError(message + _NEEDS.get(provider, "")) from error
        message = f"onnxruntime cannot load the graph: {brief(error)}"
        raise UnusableGraph.because("load-error", message) from error
    session.disable_fallback()
    if (actual := session.get_providers()[0]) != provider:
        raise ExportError(
            f"{provider} did not start, and onnxruntime fell back to {actual}: "
            f"check the driver and the libraries that the provider needs{_NEEDS.get(provider, '')}"
        )
    return session


def inner_values(
    graph: Source, feed: Feed, names: Collection[str], model_seconds: float = 1
) -> dict[str, np.ndarray]:
    """Values from inside the graph, as onnxruntime's CPU provider computes them unoptimised."""
    model = ir.external_data.load_to_model(read(graph).clone())
    known = ir.convenience.create_value_mapping(model.graph)
    model.graph.outputs[:] = [known[name] for name in names]
    session = _Session(model, CPU, optimize=False)
    values = Runtime(CPU, session.run, stop=session.stop).bounded(feed, model_seconds)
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
        return [*(p for p in TARGETS[target].providers if p in available), CPU]
    spellings = (provider.lower(), f"{provider.lower()}executionprovider")
    if TARGETS[target].cpu_only and CPU.lower() not in spellings:
        raise ValueError(f"target cpu runs on {CPU}: use target onnxruntime for {provider}")
    if not (matches := [name for name in available if name.lower() in spellings]):
        raise ExportError(
            f"this onnxruntime has no provider {provider}, only {', '.join(available)}. "
            'The CUDA provider comes with pip install ".[gpu]" in the clone of exportable. '
            "TensorRT's provider also needs TensorRT's own libraries, which that does not install"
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

    running: list[Any] = []

    # OpenVINO shows the bits of a bfloat16 tensor to numpy as float16.
    def wrapped(x: np.ndarray, kind: Any) -> Any:
        if kind != openvino.Type.bf16:
            return x
        tensor = openvino.Tensor(kind, x.shape)
        tensor.data.view(_BFLOAT16)[...] = x
        return tensor

    def unwrapped(tensor: Any) -> np.ndarray:
        if tensor.element_type != openvino.Type.bf16:
            return np.array(tensor.data)
        return np.asarray(tensor.data.view(_BFLOAT16).astype(np.float32))

    def run(feed: Feed) -> list[np.ndarray]:
        # An input that the graph passes straight on has its output's name as well.
        given = {
            index: wrapped(feed[name], port.element_type)
            for index, port in enumerate(compiled.inputs)
            for name in port.get_names() & feed.keys()
        }
        # A request that has failed once cannot be trusted again.
        request = compiled.create_infer_request()
        running[:] = [request]
        try:
            request.infer(given)
        finally:
            running.clear()
        return [unwrapped(tensor) for tensor in request.output_tensors]

    name = f"OpenVINO {openvino.__version__.split('-')[0]}, CPU, float32"
    return Runtime(name, run, stop=lambda: [request.cancel() for request in running])

"""Every private torch API that the project uses. tests/test_torch_internals.py pins each."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import (
    tree_flatten,
    tree_flatten_with_path,
    tree_leaves,
    tree_map,
    tree_unflatten,
)

__all__ = ["tree_flatten", "tree_flatten_with_path", "tree_leaves", "tree_map", "tree_unflatten"]

_bindings: Any = torch._C
_F = TypeVar("_F", bound=Callable[..., Any])


def uncompiled(module: nn.Module) -> nn.Module:
    """The module inside a `torch.compile` wrapper, or `module` itself."""
    return dict(module.named_children()).get("_orig_mod", module)


def has_forward_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def own_tensors(module: nn.Module) -> dict[str, Any]:
    """The buffers and parameters of `module` itself, quicker than `named_buffers` gives them."""
    return dict((*module._buffers.items(), *module._parameters.items()))


def trace_only(module: nn.Module, args: tuple[Any, ...]) -> None:
    """Run `module` under the tracer. `torch.jit.trace` also builds a class for each submodule."""
    torch.jit._get_trace_graph(module, args)


def is_scripted_when_traced(function: object) -> bool:
    """Whether `function` is the wrapper that `torch.jit.script_if_tracing` returns."""
    return hasattr(function, "__script_if_tracing_wrapper")


def scripted_as(operator: str) -> Callable[[_F], _F]:
    """Let TorchScript compile a call of the function as one of an operator, such as `aten::len`."""

    def register(function: _F) -> _F:
        torch.jit._builtins._register_builtin(function, operator)
        return function

    return register


def script_overload(function: _F) -> _F:
    """Declare one signature under which TorchScript compiles the next function of this name."""
    declared: Any = torch._jit_internal._overload(function)
    return declared


def is_fake(value: object) -> bool:
    """Whether `value` is one of the tensors without data that `torch.export` runs a model on."""
    from torch._subclasses.fake_tensor import is_fake

    return is_fake(value)


def has_tracing_context() -> bool:
    """Whether `torch.export` or `torch.compile` is at work in this very thread."""
    return torch._guards.TracingContext.try_get() is not None


def symbol_of(size: torch.SymInt | torch.SymBool) -> Any:
    """The sympy expression that `size` was created with."""
    return size.node._expr


def example_of(size: torch.SymInt) -> int:
    """What `size` is in the example, read without adding a guard."""
    node: Any = size.node
    return int(node.hint)


@contextlib.contextmanager
def guards_reported(size: torch.SymInt, listener: Callable[[Any], None]) -> Iterator[None]:
    """Call `listener` with each sympy condition that the export of `size` comes to assume."""
    environment: Any = size.node.shape_env
    log = environment._log_guard

    def report(prefix: str, guard: Any, *args: Any, **kwargs: Any) -> None:
        listener(guard)
        log(prefix, guard, *args, **kwargs)

    environment._log_guard = report
    try:
        yield
    finally:
        del environment._log_guard


def symbolic_parts(size: torch.SymInt) -> tuple[Any, dict[Any, Any], dict[Any, Any]]:
    """A size's expression, and torch's example values for computed and for input symbols."""
    environment = size.node.shape_env

    def table(*names: str) -> dict[Any, Any]:  # both were renamed after torch 2.9
        return next((getattr(environment, n) for n in names if hasattr(environment, n)), {})

    return (
        size.node.expr,
        table("real_tensor_prop_unbacked_vals", "unbacked_var_to_val"),
        table("backed_var_to_val", "var_to_val"),
    )


def assume(condition: Any) -> None:
    """Tell `torch.export` that a condition on sizes holds."""
    torch._check(condition)


def surely(condition: Any) -> bool:
    """Whether a condition on sizes holds at every shape. Adds no guard."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    return statically_known_true(condition)


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Keep a computation out of the trace. Function modes, such as diagnosis, still see it."""
    state = _bindings._get_tracing_state()
    try:
        _bindings._set_tracing_state(None)
        yield
    finally:
        _bindings._set_tracing_state(state)


@contextlib.contextmanager
def trace_kept() -> Iterator[None]:
    """Let the tracer go on after an operator has raised, which stops it and leaves half a node."""
    state = _bindings._get_tracing_state()
    try:
        yield
    except Exception:
        if state is not None:
            _bindings._set_tracing_state(state)
            pending = list(state.graph().nodes())
            for node in pending:  # each module's call is a block of its own
                pending += [inner for block in node.blocks() for inner in block.nodes()]
                if node.kind().startswith("aten::") and not node.outputsSize():
                    node.destroy()
            # Indexing sets a traced index aside before it checks its range. The next select would
            # take that one, even in a later trace, where it points to freed memory.
            with _bindings.DisableTorchFunction():
                torch.zeros(1).select(0, 0)
        raise


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    """Hide a computation from the tracer and from operator patches. Sizes are plain inside."""
    with paused(), _bindings.DisableTorchFunction():
        yield


@contextlib.contextmanager
def on_real_tensors() -> Iterator[None]:
    """As `untraced`, and hidden from `torch.export` too."""
    with untraced(), _disable_current_modes():
        yield


class _Drawing(TorchDispatchMode):
    def __init__(self, generator_for: Callable[[torch.device], torch.Generator]) -> None:
        super().__init__()
        self.generator_for = generator_for

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else the first call imports dynamo, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, packet = kwargs or {}, func.overloadpacket
        schemas = (getattr(packet, name)._schema for name in packet.overloads())
        takes_one = any(a.name == "generator" for schema in schemas for a in schema.arguments)
        given = tree_leaves((args, kwargs))
        if not takes_one or any(isinstance(x, torch.Generator) for x in given):
            return func(*args, **kwargs)
        devices = (x.device for x in given if isinstance(x, torch.Tensor))
        device = torch.device(kwargs.get("device") or next(devices, "cpu"))
        return packet(*args, **kwargs | {"generator": self.generator_for(device)})


def drawing_from(
    generator_for: Callable[[torch.device], torch.Generator],
) -> contextlib.AbstractContextManager[Any]:
    """In this thread, give each random operator that was given none its device's generator."""
    return _Drawing(generator_for)


def without_subclasses() -> contextlib.AbstractContextManager[Any]:
    """Run operators without the `__torch_function__` of tensor subclasses."""
    return _bindings.DisableTorchFunctionSubclass()


def traced_value(x: torch.Tensor) -> Any:
    """The value that stands for `x` in the graph that the tracer is recording."""
    return _bindings._get_value_trace(x)


def rebind(x: torch.Tensor, source: torch.Tensor) -> None:
    """From here on, let the trace take `x` to be `source`."""
    _bindings._set_value_trace(x, traced_value(source))


def shares_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return _bindings._is_alias_of(a, b)


def write_count(x: torch.Tensor) -> int:
    """A number that changes with each in-place write to `x` or to a view of it."""
    with untraced():
        return 0 if x.is_inference() else x._version


def copy_versions(source: Any, state: Any) -> None:
    """Give the state dict `state` the layers' format versions from the state dict `source`."""
    state._metadata = getattr(source, "_metadata", None)


def tracers_graph_builder() -> Callable[..., Any]:
    """The function with which the tracer's exporter makes its graph, the first thing it returns."""
    from torch.onnx._internal.torchscript_exporter.utils import _model_to_graph

    return _model_to_graph


def is_tracers_node(value: object) -> bool:
    return isinstance(value, _bindings.Node)


def tracer_translates(name: str, opset: int) -> bool:
    """Whether the tracer's exporter has an ONNX form of an operator such as "aten::abs"."""
    from torch.onnx._internal.torchscript_exporter import registration, utils

    utils._trigger_symbolic_function_registration()  # which otherwise waits for its first export
    return registration.registry.is_registered_op(name, opset)


def returns_tensors(name: str) -> bool:
    """Whether there is an ATen operator of this name that returns tensors."""
    schemas = _bindings._jit_get_schemas_for_operator(f"aten::{name}")
    return any("Tensor" in str(result.type) for schema in schemas for result in schema.returns)


def decomposed(
    function: Callable[..., Any],
    examples: list[torch.Tensor],
    shapes: list[list[int]],
    keep: Callable[[str], bool],
) -> torch.fx.GraphModule | None:
    """`function` of tensors like `examples`, in the operators that torch decomposes it into.

    Those whose names pass `keep` stay whole. Each size above 1 in `shapes` is symbolic, and the
    result is None if torch fixes one.
    """
    from torch._decomp import decomposition_table
    from torch._dispatch.python import enable_python_dispatcher
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    table: Any = {
        op: f for op, f in decomposition_table.items() if not keep(op.name().split(".")[0])
    }
    mode = FakeTensorMode(shape_env=ShapeEnv(duck_shape=False), allow_non_fake_inputs=True)
    with on_real_tensors():
        blanks = [x.new_empty(shape) for x, shape in zip(examples, shapes, strict=True)]
        fakes = [mode.from_tensor(x, static_shapes=False) for x in blanks]
        sizes: list[Any] = [n for x in fakes for n in x.shape if isinstance(n, torch.SymInt)]
        with mode, enable_python_dispatcher():
            graph = make_fx(function, table)(*fakes)
    return None if any(size.node.expr.is_number for size in sizes) else graph


def symbols_so_far(x: torch.Tensor) -> frozenset[Any]:
    """Every size symbol that the export of the fake tensor `x` has made."""
    return frozenset(x.fake_mode.shape_env.var_to_range)  # type: ignore[attr-defined]


def size_for(expression: Any, beside: torch.SymInt) -> Any:
    """The size that a sympy `expression` stands for, in the export that `beside` belongs to.

    None if it has a Min or a Max, for which torch would record a function that it then refuses.
    """
    from torch.utils._sympy.functions import Max, Min

    if expression.has(Min, Max):
        return None
    node: Any = beside.node
    return node.shape_env.create_symintnode(expression, hint=None)


def is_undecidable(error: BaseException) -> bool:
    """Whether `torch.export` raised `error` at a question that only a run can answer."""
    from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

    return isinstance(error, GuardOnDataDependentSymNode)


def run_node(node: Any, arguments: list[Any]) -> Any:
    """What an `aten` node of the tracer's graph gives for these arguments."""
    schema = _bindings.parse_schema(node.schema())
    packet = getattr(torch.ops.aten, node.kind().removeprefix("aten::"))
    names = [argument.name for argument in schema.arguments]
    positional = sum(not argument.kwarg_only for argument in schema.arguments)
    keywords = dict(zip(names[positional:], arguments[positional:], strict=True))
    return getattr(packet, schema.overload_name or "default")(*arguments[:positional], **keywords)


def own_buffers(module: nn.Module) -> dict[str, Any]:
    """The very dictionary in which `module` keeps its buffers, with those that are None."""
    return module._buffers

"""`verify` and `export`."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from exportable import diagnosis
from exportable.arguments import dynamic
from exportable.arguments.example import Example
from exportable.arguments.request import unwrapped
from exportable.engine.session import Options
from exportable.exporting import staging
from exportable.exporting.context import patched
from exportable.exporting.exporter_call import Call, quiet
from exportable.findings import ExportError, Finding
from exportable.verification import Report, runtimes
from exportable.verification.audit import Audit, Sizes
from exportable.verification.reference import Reference


def verify(
    model: nn.Module,
    path: str | os.PathLike[str],
    args: Any,
    kwargs: Mapping[str, Any] | None = None,
    *,
    target: str = "onnxruntime",
    provider: str | None = None,
    dynamic_axes: dynamic.DynamicAxes | None = None,
    dynamic_shapes: Any = None,
    opset_version: int | None = None,
    tolerance: float | None = None,
    shapes: Sizes | Iterable[Sizes] | None = None,
    on_progress: Callable[[str], None] | None = None,
) -> Report:
    """Compare the graph at `path` with the unpatched `model` in eval mode.

    The trials are the example (`args` and `kwargs`), new values, and other sizes for each axis
    that is dynamic in the graph. A wrong graph gives a report whose `ok` is False. An exception
    means that the call is at fault: no such file, an example that does not fit, no such provider.

    Args:
        target: Where the graph will run: "onnxruntime", "cpu", "openvino" or "tensorrt".
        provider: The execution provider of onnxruntime, such as "cuda". It is an error if it does
            not start.
        dynamic_axes: What the export was given, to report an axis that came out fixed.
        dynamic_shapes: The same. The trials keep within each `Dim`'s min and max.
        opset_version: What the export was given, to report another.
        tolerance: The error allowed, relative to the largest magnitude in each output: 1e-3.
        shapes: More sizes to try, by axis name: `[{"height": 720, "width": 1280}]`.
        on_progress: Called with a line of text at each step.
    """
    model = _bare(model)
    example = Example(model, args, kwargs)
    audit = Audit(model, example, target, provider, opset_version, tolerance, shapes, on_progress)
    audit.blame = functools.partial(diagnosis.blame, model)

    def asked(inputs: Mapping[str, int], outputs: Sequence[str]) -> list[dynamic.Axis]:
        if dynamic_shapes is not None:
            return dynamic.from_dynamic_shapes(example, dynamic_shapes, model)
        # The exporter drops an unused input, and its name with it.
        dropped = len(example.tensors) > len(inputs)
        axes = {k: v for k, v in (dynamic_axes or {}).items() if k in inputs or not dropped}
        return dynamic.from_dynamic_axes(example, axes, inputs, outputs)

    audit.asked = asked
    with _in_eval_mode(model):
        return audit.run(Path(path))


def export(
    model: nn.Module,
    args: Any,
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamo: bool = True,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: dynamic.DynamicAxes | None = None,
    dynamic_shapes: Any = None,
    opset_version: int | None = None,
    target: str = "onnxruntime",
    provider: str | None = None,
    only: str | Iterable[str] | None = None,
    skip: str | Iterable[str] | None = None,
    strict: bool = False,
    bind: Mapping[str, Any] | None = None,
    source_fixes: bool = True,
    tolerance: float | None = None,
    shapes: Sizes | Iterable[Sizes] | None = None,
    on_progress: Callable[[str], None] | None = None,
    **options: Any,
) -> Report:
    """Export `model` in eval mode inside `patched`, verify the graph, and write it to `path`.

    If the graph is wrong, the report's `ok` is False and no file is written or changed. An
    exception from the exporter propagates. See `patched` and `verify` for their arguments;
    `options` go to `torch.onnx.export`.

    Args:
        dynamo: False chooses the tracer.
        input_names: One for each tensor in the example. By default, forward's parameters.
        output_names: By default, the keys of the dicts that the model returns, or "output".
        dynamic_axes: `{input name: {axis: name}}`, under either exporter.
        dynamic_shapes: As for `torch.export.export`, under either exporter.
        strict: Raise `ExportError` for a wrong graph, and for a warning from `patched`.
    """
    model = _bare(model)
    example = Example(model, args, kwargs)
    audit = Audit(model, example, target, provider, opset_version, tolerance, shapes, on_progress)
    only, skip = (names if names is None else _listed(names) for names in (only, skip))
    patches = Options.checked(target, only, skip, bind, source_fixes)
    audit.blame = functools.partial(diagnosis.blame, model, options=patches)
    external_data = options.pop("external_data", None)
    options |= {"opset_version": opset_version, "external_data": bool(external_data)}
    destination = Path(path)

    def patching(root: nn.Module, more: Sequence[str] = (), strict: bool = False) -> Any:
        bound = {name: f for name, f in (bind or {}).items() if name not in more}
        return patched(
            root,
            target=target,
            only=only,
            skip=[*(skip or ()), *more],
            strict=strict,
            bind=bound,
            source_fixes=source_fixes,
            diagnose=False,
        )

    with staging.staged(destination) as staged, _in_eval_mode(model), quiet():
        audit.progress("running the model")
        output = _output(model, example)
        call = Call(model, example, output, input_names, output_names, dynamic_axes, dynamic_shapes)
        del output

        def write(more: Sequence[str] = (), strict: bool = False) -> Any:
            with patching(call.root, more, strict) as applied:
                call.run(staged, dynamo, options)
            staging.pack(staged, external_data)
            return applied

        audit.progress(f"exporting with {'dynamo' if dynamo else 'the tracer'}")
        applied = write(strict=strict)
        audit.asked = lambda inputs, outputs: call.axes
        audit.input_names = call.input_names
        audit.patching = functools.partial(patching, model)
        report = audit.run(staged)
        report.path = str(destination)
        report.patches = list(applied.patches)
        if audit.failure is not None:
            _try_without_patches(audit, report, write, staged)
        report.findings = list(dict.fromkeys([*report.findings, *applied.findings]))
        if report.ok:
            staging.publish(staged, destination)
            return report
    report.findings.append(
        Finding("not-written", f"{destination} was not written", severity="note")
    )
    if strict:
        raise ExportError(str(report), report.findings)
    return report


def _bare(model: nn.Module) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    return unwrapped(model)


def _output(model: nn.Module, example: Example) -> Any:
    try:
        return Reference(model, example).call(example.values)
    except Exception as error:
        cause = f"{type(error).__name__}: {runtimes.brief(error)}"
        raise ExportError(f"the model itself fails on the example: {cause}") from error


def _try_without_patches(
    audit: Audit, report: Report, write: Callable[[Sequence[str]], Any], staged: Path
) -> None:
    """Some patches run only in an export. Only another export can clear them, or convict them."""
    verdict = next((f for f in report.findings if f.code == "exporter-at-fault"), None)
    suspects = [name for name in report.patches if name not in audit.cleared]
    if verdict is None or not suspects or audit.failure is None:
        return
    audit.progress(f"exporting again without {', '.join(suspects)}")
    place, names = verdict.message.rpartition("the exporter")[0], " or ".join(suspects)
    try:
        write(suspects)
        if audit.judge(staged).repeat(audit.failure).failed:
            return
    except Exception:
        who = f"the exporter or patch {names} is at fault: the export fails without the patch"
        changed = dataclasses.replace(verdict, message=place + who)
    else:
        changed = dataclasses.replace(
            verdict,
            code="patch-at-fault",
            message=f"{place}patch {names} is at fault: the graph is right without it",
            remedy=f"export with skip={suspects!r}, and report this to the patch's authors",
        )
    report.findings[report.findings.index(verdict)] = changed


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


@contextlib.contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    flags = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, training in flags:
            module.training = training

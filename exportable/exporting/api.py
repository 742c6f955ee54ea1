"""`verify` and `export`."""

import contextlib
import dataclasses
import math
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from exportable.arguments import dynamic
from exportable.arguments.call import Call, read_ours, unwrapped
from exportable.arguments.example import Example
from exportable.capture.sites import is_from_model
from exportable.diagnosis import verdict
from exportable.engine.registry import all_patches
from exportable.engine.session import Options
from exportable.engine.state import in_eval_mode
from exportable.exporting import choice, engine_file, finishing, lowering, pipeline, staging
from exportable.exporting.fixed_outputs import (
    advice_on_a_batch,
    candidates_for,
    padding_of_graph,
    read_call,
)
from exportable.exporting.state.check import add_calls, explicit_for_graph
from exportable.exporting.state.wrapper import Explicit
from exportable.findings import ExportError, Finding
from exportable.passes import reading
from exportable.verification import Report, runtimes
from exportable.verification.audit import Checks
from exportable.verification.reference import Reference

Sizes = Mapping[str, int]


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
    examples: Iterable[Any] = (),
    strict: bool = False,
    state: bool = False,
    engine: str | os.PathLike[str] | None = None,
    fixed_outputs: bool | None = None,
) -> Report:
    """Compare the graph at `path` with the unpatched `model` in eval mode.

    The trials are the example (`args` and `kwargs`), new values, and other sizes for each axis
    that is dynamic in the graph, within the ranges that its file states. A wrong graph gives a
    report whose `ok` is False. An exception means that the call is at fault: no such file, an
    example that does not fit, no such provider.

    Args:
        target: Where the graph will run: "onnxruntime", "cpu", "cuda", "openvino", "tensorrt", or
            a version of that, such as "tensorrt-10.3".
        provider: The execution provider of onnxruntime, such as "cuda". It is an error if it does
            not start.
        dynamic_axes: What the export was given, to report an axis that came out fixed.
        dynamic_shapes: The same. The trials keep within each `Dim`'s min and max.
        opset_version: What the export was given, to report another.
        tolerance: The error allowed, relative to the largest magnitude in each output: 1e-3,
            or what suits a graph of lower precision.
        shapes: More sizes to try, by axis name: `[{"height": 720, "width": 1280}]`.
        on_progress: Called with a line of text at each step.
        examples: More real inputs, each like `args`, or a dictionary of arguments by name.
        strict: Raise `ExportError` for a wrong graph, and for any warning.
        state: The graph was exported with `state=True`.
        engine: Where to save TensorRT's engine, if the graph passes.
        fixed_outputs: Whether it was exported with `fixed_outputs=True`. By default, its outputs
            tell.
    """
    model = _bare(model)
    checks = _checks(target, provider, opset_version, tolerance, shapes, on_progress)
    if engine is not None:
        data = (Path(path).parent / name for name in reading.external_files(reading.read(path)))
        engine_file.check(engine, target, [path, *data])
        checks = dataclasses.replace(checks, keeps_engine=True)
    example = Example(model, args, kwargs)
    others = [example.another(model, given) for given in examples]
    axes = None
    if dynamic_shapes is not None:
        axes = dynamic.from_dynamic_shapes(example, dynamic_shapes, model)
    else:
        checks = dataclasses.replace(checks, dynamic_axes=dynamic_axes)
    # The model is traced to see its conditions on sizes. With its own patches, that is quicker.
    own = [patch for patch in all_patches() if patch.is_for_a_model]
    evidence = verdict.Evidence(Options(own, target, source_fixes=False))
    notes = _make_lazy_weights(model, example)
    with in_eval_mode(model):
        with _blaming_the_model():
            padding = padding_of_graph(model, example, Path(path), fixed_outputs)
        call = Call(model, example, axes or None, others=others, padding=padding)
        if state:
            with _blaming_the_model():
                explicit = explicit_for_graph(model, example, others, Path(path))
            names = explicit.keywords["input_names"]
            call = Call(explicit.model, explicit.example, None, input_names=names)
        judged = verdict.judge(call, Path(path), checks, evidence)
        report = judged.report
        if state:
            add_calls(report, explicit, Path(path), checks)
    report.findings += notes
    if strict:
        _strictly(report)
    if report.ok:
        engine_file.save(judged.engine, engine)
    return report


def export(
    model: nn.Module,
    args: Any,
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    *,
    dynamo: choice.Choice = "auto",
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
    examples: Iterable[Any] = (),
    keep_refused: str | os.PathLike[str] | None = None,
    time_limit: float | None = 600,
    state: bool = False,
    engine: str | os.PathLike[str] | None = None,
    fixed_outputs: bool = False,
    nms_candidates: int | None = None,
    metadata: Mapping[str, str] | None = None,
    external_data: bool = False,
    precision: str = "float32",
    io_precision: str = "float32",
    **options: Any,
) -> Report:
    """Export `model` in eval mode with its patches, verify the graph, and write it to `path`.

    If the graph is wrong, the report's `ok` is False and no file is written or changed. An
    exception from the exporter propagates. See `patched` and `verify` for their arguments;
    `options` go to `torch.onnx.export`.

    Args:
        dynamo: False chooses the tracer. "auto" tries one exporter, and if need be the other.
        input_names: One for each tensor in the example. By default, forward's parameters.
        output_names: By default, the keys of the dicts that the model returns, or "output".
        dynamic_axes: `{input name: {axis: label}}`, under either exporter. A label is a name, a
            name with a range ("height=224..1024/14"), or a formula ("height/4", "past+new").
        dynamic_shapes: As for `torch.export.export`, under either exporter.
        examples: More real inputs. Axes that differ between them become dynamic.
        keep_refused: Where to write a graph that is refused, to look into it.
        time_limit: The seconds after which "auto" gives up on the first exporter.
        state: Make inputs and outputs of what the model keeps between calls, on its modules or in
            a cache object, and also verify several calls in a row.
        metadata: Your own entries for the file's metadata, beside its claim and the versions.
        external_data: Put the weights in `PATH.data`, as happens anyway past 2 GB.
        precision: "float16" converts the graph, but for what would overflow or lose too much.
        io_precision: "float16" converts its inputs and outputs too.
    """
    model, destination = _bare(model), Path(path)
    checks = _checks(target, provider, opset_version, tolerance, shapes, on_progress)
    patches = Options.checked(target, only, skip, bind, source_fixes)
    candidates = candidates_for(fixed_outputs, nms_candidates)
    if candidates and state:
        raise ValueError("fixed_outputs=True and state=True can't be combined")
    lowering.check(precision, io_precision, model)
    checks = dataclasses.replace(checks, keeps_audit=precision != "float32")
    chosen = choice.named(dynamo, options)
    if time_limit is not None and not 0 < time_limit < math.inf:
        raise ValueError(f"time_limit must be a positive number of seconds, not {time_limit}")
    if keep_refused is not None:
        staging.check(keep_refused)
        if Path(keep_refused).resolve() == destination.resolve():
            raise ValueError(f"keep_refused must name another file than {destination}")
    if engine is not None:
        engine_file.check(engine, target, [destination, keep_refused])
        checks = dataclasses.replace(checks, keeps_engine=True)
    metadata, external_data = finishing.checked_metadata(metadata), bool(external_data)
    keywords = {"verbose": False, **options, "external_data": external_data}
    keywords |= {"input_names": input_names, "output_names": output_names}
    keywords |= {"dynamic_axes": dynamic_axes, "dynamic_shapes": dynamic_shapes}
    keywords |= {"opset_version": opset_version}
    example = Example(model, args, kwargs)
    others = [example.another(model, given) for given in examples]

    with staging.staged(destination) as new_path, _quiet():
        notes = _make_lazy_weights(model, example)
        with in_eval_mode(model):
            checks.progress("running the model")
            if state:
                with _blaming_the_model():
                    explicit = Explicit(model, example, others, keywords)
                model, example, keywords = explicit.model, explicit.example, explicit.keywords
            output = _output(model, example)
            if candidates:
                call = read_call(model, example, others, keywords, candidates)
            else:
                call = read_ours(model, example, others, output, keywords)
            job = pipeline.Job(call, bool(chosen), checks, new_path, external_data)
            if chosen is None:
                outcome = choice.run(dataclasses.replace(job, seconds=time_limit), patches)
            else:
                outcome = pipeline.run(job, patches)
            if precision != "float32":
                outcome = lowering.lowered(outcome, job, io_precision)
        if outcome.error is not None:
            for note in (f for f in outcome.findings if f.code == "exporter-chosen"):
                outcome.error.add_note(f"exportable: {note}")
                vars(outcome.error)["findings"] += (note,)
            raise outcome.error
        assert outcome.verdict is not None and outcome.path is not None
        report = outcome.verdict.report
        report.path, report.patches = str(destination), outcome.patches
        report.findings = outcome.all_findings + notes
        if state:
            with in_eval_mode(model):
                add_calls(report, explicit, outcome.path, checks)
        is_accepted = report.ok and not (strict and _has_doubts(report))
        if is_accepted or keep_refused is not None:
            finishing.finish(outcome.path, report, metadata, dynamic_axes or {})
        if is_accepted:
            staging.publish(outcome.path, destination)
            engine_file.save(outcome.verdict.engine, engine)
            return report
        message = f"{destination} was not written"
        if keep_refused is not None:
            staging.publish_as(outcome.path, Path(keep_refused))
            message += f"; the refused graph is in {keep_refused}"
    report.findings += [] if report.ok else advice_on_a_batch(call)
    report.findings.append(Finding("not-written", message, severity="note"))
    return _strictly(report) if strict else report


def _bare(model: nn.Module) -> nn.Module:
    if not isinstance(model, nn.Module):
        raise TypeError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
    return unwrapped(model)


def _checks(
    target: str,
    provider: str | None,
    opset_version: int | None,
    tolerance: float | None,
    shapes: Sizes | Iterable[Sizes] | None,
    on_progress: Callable[[str], None] | None,
) -> Checks:
    runtimes.require(target, provider)
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise ValueError(f"tolerance must be 0 or more, not {tolerance}")
    extra: list[Any] = [shapes] if isinstance(shapes, Mapping) else list(shapes or ())
    if not all(isinstance(sizes, Mapping) for sizes in extra):
        raise TypeError('shapes takes sizes by axis name, such as [{"height": 96, "width": 128}]')
    return Checks(target, provider, opset_version, tolerance, extra, on_progress)


def _make_lazy_weights(model: nn.Module, example: Example) -> list[Finding]:
    with _blaming_the_model():
        return pipeline.make_lazy_weights(model, example)


def _output(model: nn.Module, example: Example) -> Any:
    with _blaming_the_model():
        return Reference(model, example).call(example.values)


@contextlib.contextmanager
def _blaming_the_model() -> Iterator[None]:
    """For an exception from inside a call of the model. One of our own passes as it is."""
    try:
        yield
    except Exception as error:
        if not is_from_model(error):
            raise
        cause = f"{type(error).__name__}: {runtimes.brief(error)}"
        raise ExportError(f"the model itself fails on the example: {cause}") from error


def _has_doubts(report: Report) -> bool:
    return any(finding.severity != "note" for finding in report.findings)


def _strictly(report: Report) -> Report:
    if not report.ok or _has_doubts(report):
        raise ExportError(str(report), report.findings)
    return report


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporters' warnings whose questions the report answers."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=torch.jit.TracerWarning)
        for text in ("You are using the legacy", "The feature will be removed", "# The axis name"):
            warnings.filterwarnings("ignore", text)
        yield

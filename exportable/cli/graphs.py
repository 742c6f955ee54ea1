"""The commands `export` and `verify`."""

import dataclasses
import enum
import functools
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import exportable
from exportable.cli import destinations, named
from exportable.cli.options import option
from exportable.cli.reports import Printing, Progress, run
from exportable.cli.spec import ModelSpec
from exportable.cli.terminal import UsageError
from exportable.cli.values import InputSpec, parse_metadata, parse_sizes, split_commas
from exportable.targets import NAMES, TARGETS

if TYPE_CHECKING:
    from exportable.cli.loading import Job

Target = enum.StrEnum("Target", [*TARGETS])  # type: ignore[misc]
_DEFAULT_TARGET = Target("onnxruntime")


class Exporter(enum.StrEnum):
    auto = "auto"
    dynamo = "dynamo"
    tracer = "tracer"


class Precision(enum.StrEnum):
    float32 = "float32"
    float16 = "float16"


_export = functools.partial(option, "Export")
_check = functools.partial(option, "Verification")


@dataclasses.dataclass(frozen=True)
class Checks:
    target: Annotated[
        Target,
        _check(
            metavar="NAME",
            help=f"Where the graph will run: {', '.join(NAMES)}, or a version: tensorrt-10.3.",
        ),
    ] = _DEFAULT_TARGET
    engine: Annotated[
        Path | None, _check(metavar="FILE", help="Save TensorRT's engine, if the graph passes.")
    ] = None
    provider: Annotated[
        str | None, _check(metavar="NAME", help="The onnxruntime execution provider to verify on.")
    ] = None
    opset: Annotated[
        int | None, _check(min=7, metavar="N", help="The ONNX opset that the graph must have.")
    ] = None
    tolerance: Annotated[
        float | None,
        _check(min=0, metavar="X", help="The largest error, relative to an output's magnitude."),
    ] = None
    shapes: Annotated[
        list[str] | None,
        _check(
            "--also-at",
            metavar="SIZES",
            help="More sizes to try, such as `height=720,width=1280`. Repeatable.",
        ),
    ] = None
    strict: Annotated[bool, _check("--strict/--no-strict", help="Fail on any warning of ours.")] = (
        False
    )
    state: Annotated[
        bool,
        _check(
            "--state/--no-state", help="What the model keeps between calls is input and output."
        ),
    ] = False
    fixed_outputs: Annotated[
        bool | None,
        _check(
            "--fixed-outputs/--no-fixed-outputs",
            help="A detector takes a batch, and gives padded outputs and a count for each image.",
        ),
    ] = None

    def keywords(self) -> dict[str, Any]:
        """These options as `exportable.export` and `exportable.verify` take them."""
        given = {
            "target": str(self.target),
            "engine": self.engine,
            "provider": self.provider,
            "opset_version": self.opset,
            "tolerance": self.tolerance,
            "strict": self.strict,
            "state": self.state,
            "fixed_outputs": self.fixed_outputs,
            "shapes": [parse_sizes(text) for text in self.shapes or ()] or None,
        }
        return {key: value for key, value in given.items() if value is not None}


def export(
    spec: ModelSpec,
    output: Annotated[
        Path | None, _export("--output", "-o", help="The file to write. By default, NAME.onnx.")
    ] = None,
    exporter: Annotated[
        Exporter,
        _export(help="`auto` tries one, then the other. `tracer` is torch's `dynamo=False`."),
    ] = Exporter.auto,
    time_limit: Annotated[
        float, _export(metavar="SECONDS", help="When `auto` gives up on the first exporter.")
    ] = 600,
    keep_refused: Annotated[
        Path | None, _export(metavar="FILE", help="Where to write the graph if it is refused.")
    ] = None,
    output_names: Annotated[
        list[str] | None, _export(metavar="NAMES", help="Names for the outputs, with commas.")
    ] = None,
    only: Annotated[
        list[str] | None, _export(metavar="PATCHES", help="Apply only these patches.")
    ] = None,
    skip: Annotated[
        list[str] | None, _export(metavar="PATCHES", help="Leave out these patches.")
    ] = None,
    source_fixes: Annotated[
        bool, _export(help="Apply the safe fixes to the model's code, in memory.")
    ] = True,
    nms_candidates: Annotated[
        int | None,
        _export(
            min=1, metavar="N", help="With --fixed-outputs, the boxes that NMS looks at: 2000."
        ),
    ] = None,
    metadata: Annotated[
        list[str] | None,
        _export(
            metavar="KEY=VALUE",
            help="An entry of your own for the file's metadata. Repeatable.",
            callback=named.merge,
        ),
    ] = None,
    external_data: Annotated[
        bool, _export(help="Put the weights in a file of their own, OUTPUT.data.")
    ] = False,
    precision: Annotated[
        Precision, _export(help="`float16` converts all but what would overflow or lose too much.")
    ] = Precision.float32,
    io_precision: Annotated[
        Precision, _export(help="The type of the inputs and outputs of a float16 graph.")
    ] = Precision.float32,
    *,
    checks: Checks,
    printing: Printing,
) -> None:
    """Export a model to ONNX, and verify the graph before the file is written.

    `exportable export torchvision:swin_t --dynamic batch,height,width -o swin.onnx`
    """
    path = output or Path(f"{_stem(spec)}.onnx")
    files = {"--output": path, "--report": printing.file, "--keep-refused": keep_refused}
    files |= {"--engine": checks.engine}
    destinations.check(spec, files)
    entries = parse_metadata(metadata or ())

    def work(job: "Job", progress: Progress) -> "exportable.Report":
        destinations.check(spec, files, job.files)
        return exportable.export(
            job.model,
            job.args,
            path,
            dynamo="auto" if exporter == Exporter.auto else exporter == Exporter.dynamo,
            input_names=list(job.inputs),
            output_names=split_commas(output_names) or None,
            dynamic_axes=job.dynamic_axes or None,
            only=split_commas(only) or None,
            skip=split_commas(skip),
            examples=job.examples,
            keep_refused=keep_refused,
            time_limit=time_limit,
            source_fixes=source_fixes,
            nms_candidates=nms_candidates,
            metadata=entries,
            external_data=external_data,
            precision=str(precision),
            io_precision=str(io_precision),
            on_progress=progress,
            **checks.keywords(),
        )

    run(spec, path, work, printing, as_batch=bool(checks.fixed_outputs))


def _stem(spec: ModelSpec) -> str:
    source, name = spec.source_and_name()
    last = Path(os.path.abspath(name)).name if source == "hf" else name
    return re.sub(r"[^\w.-]+", "_", last) or "model"


def verify(
    spec: ModelSpec,
    graph: Annotated[Path, typer.Argument(metavar="GRAPH", help="The ONNX file.")],
    *,
    checks: Checks,
    printing: Printing,
) -> None:
    """Compare an ONNX file with the model, at the example and at other shapes that it claims.

    `exportable verify torchvision:resnet18 resnet18.onnx --checkpoint resnet18.pth`
    """
    if not graph.is_file():
        raise UsageError(f"{graph}: no such file")
    files = {"--report": printing.file, "--engine": checks.engine}
    ports, data = _inputs_and_data(graph)
    destinations.check(spec, files, [graph, *data])
    if checks.state:
        ports = [port for port in ports if not (port.name or "").startswith("state_")]
    names = [port.name or "" for port in ports]
    # A dot in a name that the tracer made up must not be read as a key of a dictionary.
    example = [
        dataclasses.replace(port, name=name if name.isidentifier() else None)
        for port, name in zip(ports, names, strict=True)
        if all(all(other.shape) for other in ports)
    ]

    def work(job: "Job", progress: Progress) -> "exportable.Report":
        destinations.check(spec, files, job.files)
        axes = job.dynamic_axes if spec.dynamic else {}
        if len(names) == len(job.inputs) and set(names) != set(job.inputs):
            axes = {
                new: axes[old] for old, new in zip(job.inputs, names, strict=True) if old in axes
            }
        return exportable.verify(
            job.model,
            graph,
            job.args,
            dynamic_axes=axes or None,
            examples=job.examples,
            on_progress=progress,
            **checks.keywords(),
        )

    run(spec, graph, work, printing, example, [len(p.shape) for p in ports] == [4], names)


def _inputs_and_data(graph: Path) -> tuple[list[InputSpec], list[Path]]:
    """The graph's tensor inputs, and its weights' files.

    A size that varies is 0, but a batch is its least.
    """
    from exportable.arguments.labels import split
    from exportable.passes import reading
    from exportable.verification import claims, graphs

    try:
        model = reading.read(graph)
        claimed = claims.read(model)
    except (exportable.ExportError, OSError) as error:
        raise UsageError(str(error)) from error
    inputs = []
    for port in graphs.inputs(model):
        if port.shape and port.dtype is not None:
            batch, *rest = (size if isinstance(size, int) else 0 for size in port.shape)
            least = split(claimed.get(port.name, {}).get(0, ""))[1].first
            # A graph of half precision is compared with the model in the model's own type.
            dtype = None if port.dtype.name.endswith("float16") else port.dtype.name
            inputs.append(InputSpec(port.name, (batch or least, *rest), dtype))
    return inputs, [graph.parent / name for name in reading.external_files(model)]

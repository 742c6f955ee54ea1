"""`fixed_outputs=True`: find the detector in a model, and have it return padded detections."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import onnx_ir as ir
import torch
from torch import nn

from exportable.arguments import trees
from exportable.arguments.call import Call, read_ours
from exportable.arguments.example import Example, names_for
from exportable.arguments.flat import flattened
from exportable.arguments.padding import EXTRA_OUTPUTS, Padding
from exportable.capture.markers import OPSET
from exportable.diagnosis.failure import forward_site
from exportable.engine.routing import original, replaced
from exportable.findings import ExportError, Finding
from exportable.ops.detection.padded import CANDIDATES
from exportable.ops.detection.results import Padded
from exportable.passes import reading
from exportable.patches.monai import _padded as monai_detectors
from exportable.patches.torchvision.detection import _padded as torchvision_detectors
from exportable.torch_internals import has_forward_hooks
from exportable.verification import graphs
from exportable.verification.reference import Reference

Found = list[dict[str, torch.Tensor]]
#: Each has `base_of`, `limit`, `replaced_parts`, `objection` and `detect`.
_LIBRARIES: tuple[ModuleType, ...] = (torchvision_detectors, monai_detectors)
_BARE = "Export the detector itself, and do the rest after the graph."


def candidates_for(fixed_outputs: bool, nms_candidates: int | None) -> int | None:
    """The boxes that NMS is to look at, or None for a graph with the model's own outputs."""
    if not isinstance(fixed_outputs, bool):
        raise TypeError(f"fixed_outputs must be True or False, not {fixed_outputs!r}")
    if nms_candidates is None:
        return CANDIDATES if fixed_outputs else None
    if not fixed_outputs:
        raise ValueError("nms_candidates needs fixed_outputs=True")
    if type(nms_candidates) is not int or nms_candidates < 1:
        raise ValueError(f"nms_candidates must be a whole number from 1, not {nms_candidates!r}")
    return nms_candidates


def read_call(
    model: nn.Module,
    example: Example,
    others: Sequence[Example],
    keywords: Mapping[str, Any],
    candidates: int,
) -> Call:
    """`read_ours`, for a graph with fixed outputs."""
    if (opset := keywords["opset_version"] or OPSET) < OPSET:
        raise ValueError(f"fixed_outputs=True needs opset {OPSET} or later, not {opset}")
    padding = Detector(model).padding(example, candidates)
    call = read_ours(model, example, others, dict.fromkeys(padding.names, torch.ones(0)), keywords)
    return dataclasses.replace(call, is_wrapped=True, padding=padding)


def padding_of_graph(
    model: nn.Module, example: Example, graph: reading.Source, fixed_outputs: bool | None
) -> Padding | None:
    """How to read the outputs of `graph`. Unless told, their types say whether they are fixed."""
    if fixed_outputs is False or (fixed_outputs is None and not _detectors(model)):
        return None
    ports = graphs.outputs(reading.read(graph))
    kinds = "".join(port.dtype.kind if port.dtype is not None else "?" for port in ports)
    if not (len(kinds) > 2 and kinds.endswith("ib")):
        if fixed_outputs:
            raise ExportError(f"{graph} does not end with the outputs count and capped")
        return None
    if fixed_outputs is None:
        own = flattened(Reference(model, example).call(example.values))
        if len(own) == len(ports) and own[-1].dtype == torch.bool:
            return None
    return Detector(model).padding(example, CANDIDATES)


def advice_on_a_batch(call: Call) -> list[Finding]:
    """For a refused graph: a detector's own outputs can't follow a batch that varies."""
    is_detector = any(library.base_of(call.model) for library in _LIBRARIES)
    if call.padding or not is_detector or all(axis.dim for axis in call.axes or ()):
        return []
    message = "a detector has outputs for each image, so their number can't vary in a graph"
    remedy = "For a dynamic batch, export with fixed_outputs=True (--fixed-outputs)."
    return [Finding("detector-batch", message, remedy=remedy, severity="note")]


def state_sizes(graph: ir.Model, call: Call) -> None:
    """Write the outputs' fixed sizes into `graph`. The tracer can't infer them past a Loop."""
    if (padding := call.padding) is None:
        return
    varying = {axis.dim for axis in call.axes or ()}
    is_bare = any(library.base_of(call.model) for library in _LIBRARIES)
    has_batch = not padding.is_listed and (0 in varying if is_bare else bool(varying))
    for index, (output, shape) in enumerate(zip(graph.graph.outputs, padding.shapes, strict=True)):
        known = dict(enumerate(shape))
        if varying and index < len(padding.images or ()):  # a wrapper may do anything to a row
            known = {0: shape[0]} if padding.images and padding.images[index] is not None else {}
        elif varying:
            known = dict(enumerate(shape[:3])) if padding.names[index] == "masks" else known
            known = {axis: n for axis, n in known.items() if axis or not has_batch}
        if output.shape is not None:
            output.shape = ir.Shape([known.get(axis, n) for axis, n in enumerate(output.shape)])


def _detectors(model: nn.Module) -> list[tuple[nn.Module, ModuleType]]:
    pairs = ((module, library) for module in model.modules() for library in _LIBRARIES)
    return [(module, library) for module, library in pairs if library.base_of(module)]


class Detector:
    """The one detector in `model`. Raises ExportError if the model has no fixed form."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        found = _detectors(model)
        if len(found) != 1:
            raise self._refusal(
                f"it holds {len(found) or 'no'} detector{'s' * bool(found)}",
                "It takes one of torchvision's Faster, Mask or Keypoint R-CNN, RetinaNet, FCOS or"
                " SSD, or MONAI's RetinaNetDetector. For another model, see ops.padded_nms and"
                " ops.sampled_roi_align.",
            )
        ((self._module, self._library),) = found
        self._forward = self._library.base_of(self._module).forward
        for part, kind, methods in self._library.replaced_parts(self._module):
            self._require_stock(part, kind, methods.split())
        if objection := self._library.objection(self._module):
            raise self._refusal(objection, "Change that, or export without fixed_outputs.")

    def _refusal(self, why: str, remedy: str) -> ExportError:
        message = f"{type(self._model).__name__} has no form with fixed outputs: {why}"
        file, line, _ = forward_site(self._model) or (None, None, None)
        finding = Finding("no-fixed-form", message, file, line, remedy, "error")
        return ExportError(str(finding), [finding])

    def _require_stock(self, part: Any, kind: Any, methods: Sequence[str]) -> None:
        name, remedy = type(part).__name__, "Export without fixed_outputs."
        if not isinstance(part, kind):
            raise self._refusal(f"it has a {name} in place of a {kind.__name__}", remedy)
        for method in methods:
            if inspect.getattr_static(part, method) is not inspect.getattr_static(kind, method):
                raise self._refusal(f"its {name} has its own {method}", remedy)
        if "forward" in methods and has_forward_hooks(part):
            raise self._refusal(f"its {name} has hooks, which would not run", remedy)

    def padding(self, example: Example, candidates: int) -> Padding:
        reference, calls = Reference(self._model, example), list[Found]()
        batches: list[bool] = []

        def output_with(stand_in: Callable[..., Any]) -> Any:
            with replaced(self._forward, stand_in):
                return reference.call(example.values)

        def noted(*args: Any, **kwargs: Any) -> Found:
            found: Found = original(self._forward)(*args, **kwargs)
            batches.extend(torch.is_tensor(x) for x in (*args, *kwargs.values()))
            calls.append(trees.mapped(trees.copied, found))
            return found

        leaves = trees.tensor_leaves(output_with(noted))
        if len(calls) != 1:
            raise self._refusal(f"it runs the detector's forward {len(calls)} times", _BARE)
        rows = self._library.limit(self._module)
        if self._passes_on(output_with):
            paths, images = [(key,) for key in calls[0][0]], None
            columns = zip(*(image.values() for image in calls[0]), strict=True)
            tails = (map(max, zip(*(x.shape[1:] for x in xs), strict=True)) for xs in columns)
            shapes = [(len(calls[0]), rows, *tail) for tail in tails]
        else:
            paths = [leaf.path for leaf in leaves]
            images = self._images_of_rows(output_with, calls[0], names_for(paths, "output"))
            shapes = [
                tuple(x.shape) if image is None else (rows, *x.shape[1:])
                for (_, x), image in zip(leaves, images, strict=True)
            ]
        names = names_for(paths, "output")
        names = names_for([(name,) for name in (*names, *EXTRA_OUTPUTS)], "output")

        def run(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Sequence[torch.Tensor]:
            return self._run(args, kwargs, candidates, is_whole=images is None)

        return Padding(run, names, images, [*shapes, *[(len(calls[0]),)] * 2], not any(batches))

    @staticmethod
    def _passes_on(output_with: Callable[..., Any]) -> bool:
        """Whether the model returns the detector's list without looking into it."""
        sealed = object()
        try:
            return output_with(lambda *_, **__: sealed) is sealed
        except (TypeError, AttributeError):
            return False

    def _images_of_rows(
        self, output_with: Callable[..., Any], found: Found, names: Sequence[str]
    ) -> list[int | None]:
        """Give the model a few made-up detections, none, and the few with padding after them.

        An output may be the same each time, or have the same first rows as without padding.
        """
        counts = [image + 2 for image in range(len(found))]
        rows = max(self._library.limit(self._module), counts[-1] + 1)

        def outputs(lengths: Sequence[int]) -> Sequence[torch.Tensor]:
            made = [
                {key: _made_up(x, count, length) for key, x in image.items()}
                for image, count, length in zip(found, counts, lengths, strict=True)
            ]
            try:
                results = flattened(output_with(lambda *_, **__: made))
            except Exception as error:
                why = f"with {lengths[0]} detections it raises {type(error).__name__}: {error}"
                raise self._refusal(why, _BARE) from error
            if len(results) != len(names):
                raise self._refusal("the number of its outputs depends on the detections", _BARE)
            return results

        images: list[int | None] = []
        runs = outputs(counts), outputs([rows] * len(found)), outputs([0] * len(found))
        for name, few, padded, none in zip(names, *runs, strict=True):
            if _same(few, padded) and _same(few, none):
                images.append(None)
            elif (
                few.ndim
                and len(few) in counts
                and (padded.shape[:1], none.shape[:1]) == ((rows,), (0,))
                and _same(few, padded[: len(few)])
            ):
                images.append(counts.index(len(few)))
            else:
                raise self._refusal(f"its output {name} is not one row for each detection", _BARE)
        return images

    def _run(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], candidates: int, is_whole: bool
    ) -> list[torch.Tensor]:
        results: list[Padded] = []

        def detect(*args: Any, **kwargs: Any) -> Any:
            results.append(found := self._library.detect(candidates, *args, **kwargs))
            return found if is_whole else found.by_image()

        with replaced(self._forward, detect):
            output = self._model(*args, **kwargs)
        (found,) = results
        outputs = found.columns.values() if is_whole else flattened(output)
        return [*outputs, found.counts, found.capped]


def _made_up(like: torch.Tensor, count: int, rows: int) -> torch.Tensor:
    """`rows` rows like those of `like`: at most `count` with values, and then zeros."""
    shape, generator = (count, *like.shape[1:]), torch.Generator().manual_seed(count)
    values = torch.rand(shape, generator=generator).cumsum(-1) + 0.5
    if like.ndim == 1:  # as scores do, they fall, and they lie on both sides of any threshold
        values = torch.linspace(1, 0.01, count) if like.is_floating_point() else torch.ones(count)
    return torch.cat([values.to(like), like.new_zeros((rows, *shape[1:]))])[:rows]


def _same(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and bool(a.isclose(b, equal_nan=True).all())

"""A model that keeps nothing: it takes its state as tensors, and returns the next."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from exportable.arguments import dynamic, labels, trees
from exportable.arguments.call import Call
from exportable.arguments.example import Example, names_for
from exportable.capture.sizes import size_tensor
from exportable.capture.traced_float import TracedFloat
from exportable.exporting.state.calls import (
    PAST,
    Home,
    Slot,
    State,
    Step,
    called,
    held,
    in_a_row,
    installed,
    leaves,
    unshared,
)
from exportable.findings import ExportError
from exportable.ops.python.scalars import item

_MOST_CALLS = 16


def as_tensor(leaf: Any) -> torch.Tensor:
    if isinstance(leaf, torch.Tensor):
        return leaf
    if isinstance(leaf, (int, torch.SymInt)):
        return size_tensor(leaf)
    return TracedFloat.of(leaf).tensor.reshape(())


class Explicit:
    """`model`, `example` and `keywords` for the export. Raises ExportError if there is no state."""

    def __init__(
        self,
        model: nn.Module,
        example: Example,
        others: Sequence[Example],
        keywords: Mapping[str, Any],
    ) -> None:
        if others:
            raise ValueError("state=True takes no further examples: name the axes in dynamic_axes")
        self.inner, self.given = model, example
        names = [example.names[leaf] for leaf in example.tensors]
        names[: len(keywords["input_names"] or ())] = keywords["input_names"] or ()
        inputs = dict(zip(names, example.tensors, strict=False))
        labelled = dict(keywords["dynamic_axes"] or {})
        if keywords["dynamic_shapes"] is not None:
            axes = dynamic.from_dynamic_shapes(example, keywords["dynamic_shapes"], model)
        else:
            own = {name: axes for name, axes in labelled.items() if name in inputs}
            axes = dynamic.from_dynamic_axes(example, own, inputs, ())
        self.space = Call(model, example, axes, input_names=names).space()

        #: The first call that finds the state as all later ones do, and the call after it.
        self._step, after = self._settled()
        self.template = self._step.before
        first, second = leaves(self.template), leaves(after.before)
        self.slots = [slot for slot in first if _is_carried(first[slot], second[slot])]
        if not self.slots:
            raise ExportError("state=True, but the model keeps no tensor from one call to the next")
        paths = [(*filter(None, (h.module or "").split(".")), h.name, *p) for h, p in self.slots]
        self.state_names = [f"state_{name}" for name in names_for(paths, "state")]
        #: By name: each input that is no state, as a position in the given example's values.
        arguments = {home.name for home in self.template if home.module is None}
        self.inputs = {n: i for n, i in inputs.items() if example.paths[i][0] not in arguments}
        #: For each slot, the labels of its axes that vary.
        self.axes = self._state_axes(first, second)

        found = [leaf.path for leaf in trees.tensor_leaves(self._step.output)]
        outputs = [f"{n}_out" if n in inputs else n for n in names_for(found, "output")]
        outputs[: len(keywords["output_names"] or ())] = keywords["output_names"] or ()
        self.model = _WithState(self)
        tensors = [self._step.values[leaf] for leaf in self.inputs.values()]
        tensors += [as_tensor(first[slot]) for slot in self.slots]
        self.example = Example(self.model, (tuple(tensors),), None)
        ours = {
            name: {dim: self.space.label((i, dim)) for i, dim in self.space.formulas if i == leaf}
            for name, leaf in self.inputs.items()
        }
        ours |= dict(zip(self.state_names, self.axes, strict=True))
        self.keywords: dict[str, Any] = {
            **keywords,
            "input_names": [*self.inputs, *self.state_names],
            "output_names": [*outputs, *(f"{name}_out" for name in self.state_names)],
            "dynamic_axes": ours | {k: v for k, v in labelled.items() if k not in inputs},
            "dynamic_shapes": None,
        }

    def _settled(self) -> tuple[Step, Step]:
        for count in (3, _MOST_CALLS):
            steps = in_a_row(self.inner, self.given, self.space, [{}] * count)
            for number, step in enumerate(steps[1:-1], 1):
                if _outline(step.before) == _outline(step.after):
                    self.first_regular_call = number
                    return step, steps[number + 1]
        now, then = _outline(steps[-1].after), _outline(steps[-1].before)
        home = next(slot for slot in (now | then) if now.get(slot) != then.get(slot))[0]
        raise ExportError(
            f"the state in {home.name} holds other tensors after each call, so no graph can take "
            "it; keep it in one tensor that grows, with torch.cat"
        )

    def _state_axes(self, first: dict[Slot, Any], second: dict[Slot, Any]) -> list[dict[int, str]]:
        """An axis varies if it grows, or if it changes with an axis of the inputs."""
        shapes = {slot: as_tensor(first[slot]).shape for slot in self.slots}
        found: dict[tuple[Slot, int], str] = {}
        names: dict[object, str] = {}
        for slot, shape in shapes.items():
            for dim, sizes in enumerate(zip(shape, as_tensor(second[slot]).shape, strict=True)):
                if sizes[0] != sizes[1]:
                    number = f"_{len(names) + 1}" if names else ""
                    found[slot, dim] = names.setdefault(sizes, PAST + number)
        for name, size in self.space.sizes.items():
            other = size + self.space.ranges[name].multiple
            with contextlib.suppress(Exception):  # the model may take no other size
                plan = [{name: other}] * (self.first_regular_call + 1) if name != PAST else []
                there = leaves(in_a_row(self.inner, self.given, self.space, plan)[-1].before)
                for slot, shape in shapes.items():
                    for dim, sizes in enumerate(zip(shape, there[slot].shape, strict=True)):
                        if sizes[0] != sizes[1]:
                            own = f"{self.state_names[self.slots.index(slot)]}_{dim}"
                            is_batch = sizes == (size, other) and self.space.places(name)[0][1] < 2
                            label = labels.joined(name, self.space.ranges[name])
                            found.setdefault((slot, dim), label if is_batch else own)
        return [{d: label for (s, d), label in found.items() if s == slot} for slot in self.slots]

    def run(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        given = dict(zip([*self.inputs.values(), *self.slots], tensors, strict=True))
        values = [given.get(i, value) for i, value in enumerate(self.given.values)]
        values = [x if isinstance(x, torch.Tensor) else unshared(x) for x in values]
        state = {home: self._filled(home, given) for home in self.template}
        with installed(self.inner, state):
            output, after = called(self.inner, self.given, values, state)
            for home in (home for home in state if home.module is not None):
                after[home] = held(self.inner.get_submodule(home.module or ""))[home.name]
        found = leaves(after)
        outputs = (leaf.value for leaf in trees.tensor_leaves(output))
        return (*outputs, *(as_tensor(found[slot]).clone() for slot in self.slots))

    def _filled(self, home: Home, given: Mapping[Any, torch.Tensor]) -> Any:
        paths = (leaf.path for leaf in list(trees.leaves(self.template[home])))

        def fill(leaf: Any) -> Any:
            tensor = given.get((home, next(paths)))
            if tensor is None:
                return leaf
            # The model may write into its state.
            return tensor.clone() if isinstance(leaf, torch.Tensor) else item(tensor.clone())

        return trees.mapped(fill, self.template[home])


class _WithState(nn.Module):
    def __init__(self, explicit: Explicit) -> None:
        super().__init__()
        self.model, self.run = explicit.inner, explicit.run
        self.training = explicit.inner.training

    def forward(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        return self.run(tensors)


def _is_carried(now: Any, later: Any) -> bool:
    return isinstance(now, torch.Tensor) or (type(now) in (int, float) and now != later)


def _outline(state: State) -> dict[Slot, object]:
    return {
        slot: (leaf.dtype, leaf.ndim) if isinstance(leaf, torch.Tensor) else type(leaf)
        for slot, leaf in leaves(state).items()
    }

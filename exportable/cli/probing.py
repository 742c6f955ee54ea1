"""Find out which axes a model lets vary, by running it at other sizes."""

from collections.abc import Callable, Collection, Mapping

import torch

from exportable.arguments.example import stretched

Axes = Mapping[str, Mapping[int, str]]
Inputs = Mapping[str, torch.Tensor]


def accepted_axes(
    axes: Axes, inputs: Inputs, run: Callable[[Inputs], object]
) -> dict[str, dict[int, str]]:
    """Those of `axes` at which `run` takes another size. Some may have to change together."""

    def varies(names: Collection[str]) -> bool:
        for change in (_smaller, lambda size: 2 * size):
            resized = {
                key: stretched(
                    x,
                    [
                        change(n) if axes.get(key, {}).get(axis) in names else n
                        for axis, n in enumerate(x.shape)
                    ],
                )
                for key, x in inputs.items()
            }
            try:
                run(resized)
            except Exception:
                continue
            return True
        return False

    sizes = {name: inputs[key].shape[axis] for key in axes for axis, name in axes[key].items()}
    free = [name for name in sizes if varies([name])]
    names = {name: name for name in free}
    batches = [name for name in sizes if name.endswith("batch")]
    tied = [name for name in batches if name not in free]
    for group, name in ((tied, "batch"), ({"height", "width"} & sizes.keys() - {*free}, "size")):
        if len(group) > 1 and len({sizes[member] for member in group}) == 1 and varies(group):
            names |= dict.fromkeys(group, name)
    if len(batches) == 1 and not tied:
        names[batches[0]] = "batch"
    kept = {
        key: {axis: names[name] for axis, name in own.items() if name in names}
        for key, own in axes.items()
    }
    return {key: own for key, own in kept.items() if own}


def _smaller(size: int) -> int:
    """Half is quick to try. But a size of 1 would broadcast, and so prove nothing."""
    return size // 2 if size > 3 else size + 1

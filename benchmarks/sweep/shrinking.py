"""Drop the blocks of a model that only repeat earlier ones."""

import contextlib
import re
from collections.abc import Callable
from typing import Any

from torch import nn

#: Attributes that differ from block to block, and change nothing about the kind of block.
_COUNTERS = re.compile(r"drop|prob|^p$|idx|index|layer_id|layer_num|block_id|name")


def shrink(model: nn.Module, run: Callable[[], list[Any]]) -> None:
    """Keep one block of each kind in each list, unless the model then fails or skips a part."""
    ran, shapes = _observe(model, run)
    for name, _ in list(model.named_modules()):
        try:
            blocks = model.get_submodule(name)
        except AttributeError:
            continue  # it lay in a block that is gone
        if not isinstance(blocks, (nn.Sequential, nn.ModuleList)):
            continue
        before, first = dict(blocks._modules), dict[object, str]()
        kept = {k: b for k, b in before.items() if b is None or first.setdefault(_kind(b), k) == k}
        if len(kept) == len(before):
            continue
        is_numbered = all(key.isdigit() for key in before)
        blocks._modules = {str(i): b for i, b in enumerate(kept.values())} if is_numbered else kept
        with contextlib.suppress(Exception):
            if _observe(model, run) == (ran & set(model.modules()), shapes):
                continue
        blocks._modules = before


def _kind(block: nn.Module) -> object:
    """Equal for two blocks that differ only in their weights. A shifted window is another kind."""
    weights = tuple(parameter.shape for parameter in block.parameters())
    if len(weights) < 3:
        return block
    settings = [
        (type(module), name, value)
        for module in block.modules()
        for name, value in vars(module).items()
        if isinstance(value, (int, str, tuple, list)) and not _COUNTERS.search(name)
    ]
    return weights, repr(settings)


def _observe(model: nn.Module, run: Callable[[], list[Any]]) -> tuple[set[nn.Module], list[Any]]:
    """The modules that run, and the ranks of the outputs."""
    ran: set[nn.Module] = set()
    with nn.modules.module.register_module_forward_pre_hook(lambda module, _: ran.add(module)):
        ranks = [output.ndim for output in run()]
    return ran & set(model.modules()), ranks

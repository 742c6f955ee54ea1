"""Random weights under which every part of a model shows in its output."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

_POSITIONS = re.compile(r"rel_?pos|relative|pos_?emb|position|attention_bias|_token$")
_WEIGHTED = (nn.Linear, nn.modules.conv._ConvNd)


@torch.no_grad()
def liven(model: nn.Module, run: Callable[[], object]) -> None:
    """Fresh gains are often 0 or 1e-6, and position tables tiny, which hides a wrong branch."""
    for name, weight in model.named_parameters():
        if not weight.is_floating_point() or not weight.numel():
            continue
        if weight.min() == weight.max():
            is_gain = not name.endswith("bias") and weight.abs().max() < 0.2
            weight.add_(torch.randn_like(weight), alpha=0.1)
            if is_gain and weight.squeeze().ndim <= 1:
                weight.add_(0.5)
        elif weight.ndim == 1 and name.endswith("weight") and weight.abs().max() < 0.2:
            weight.add_(1)  # the gain of a norm
        elif _POSITIONS.search(name) and weight.std() < 0.1:
            weight.normal_(0, 0.3)

    seen: set[nn.Module] = set()

    def set_statistics(module: nn.Module, args: tuple[torch.Tensor, ...]) -> None:
        if getattr(module, "running_var", None) is not None and module not in seen:
            seen.add(module)
            mean, variance = module.get_buffer("running_mean"), module.get_buffer("running_var")
            power = args[0].square().mean() + 1e-6
            mean.normal_(0, 0.1).mul_(power.sqrt())
            variance.uniform_(0.8, 1.2).mul_(power)

    def set_scale(module: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
        """Give each layer an output of about 1, so that nothing dies out or blows up."""
        if not isinstance(module, _WEIGHTED) or module in seen or not torch.is_tensor(output):
            return None
        seen.add(module)
        channels_last = output if isinstance(module, nn.Linear) else output.movedim(1, -1)
        bias = 0 if module.bias is None else module.bias
        if not (spread := (channels_last - bias).square().mean().sqrt()) > 1e-4:
            return None
        module.weight.div_(spread)
        return module.forward(*args)

    hooks = nn.modules.module
    with (
        hooks.register_module_forward_pre_hook(set_statistics),
        hooks.register_module_forward_hook(set_scale),
    ):
        run()

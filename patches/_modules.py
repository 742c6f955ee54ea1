"""Questions that model patches ask about a layer."""

from typing import TypeGuard, TypeVar

from torch import nn

M = TypeVar("M", bound=nn.Module)


def runs_as(module: object, kind: type[M]) -> TypeGuard[M]:
    """Whether `module` is a `kind` with that class's own `forward`.

    Not `type(module) is kind`: `torch.export` hands out modules as instances of subclasses.
    """
    return isinstance(module, kind) and type(module).forward is kind.forward

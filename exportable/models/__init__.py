"""Drop-in replacements for models of torchvision, MONAI and transformers, that export unwrapped.

Each takes the original's arguments, and makes an instance of the original's class.
"""

import functools
import importlib
from typing import Any

from exportable.codemod.drop_ins import DROP_INS

__all__ = sorted(DROP_INS)
_EXTRAS = {"monai": "MONAI", "transformers": "transformers"}


def __getattr__(name: str) -> Any:
    if name not in DROP_INS:
        raise AttributeError(
            f"{__name__} has no {name!r}; exportable.convert(model) makes a twin of any model"
        )
    value = globals()[name] = _drop_in(name)
    return value


def __dir__() -> list[str]:
    return list(__all__)


def _drop_in(name: str) -> Any:
    from exportable.exporting.twins import adopt, twin_class

    home = DROP_INS[name][0]
    try:
        original = getattr(importlib.import_module(home), name)
    except ModuleNotFoundError as error:
        extra = home.partition(".")[0]
        if extra not in _EXTRAS:
            raise
        remedy = f'run pip install ".[{extra}]" in the clone of exportable'
        message = f"{name} needs {_EXTRAS[extra]}: {remedy}"
        raise ModuleNotFoundError(message, name=error.name) from error
    if isinstance(original, type):
        return twin_class(original)

    @functools.wraps(original, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def build(*args: Any, **kwargs: Any) -> Any:
        return adopt(original(*args, **kwargs))

    return build

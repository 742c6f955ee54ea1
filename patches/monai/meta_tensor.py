"""MONAI's `MetaTensor`, made inside a model's forward."""

import functools
from typing import Any

import torch

import exportable
from exportable.capture.recording import by_dynamo
from exportable.torch_internals import is_fake, tree_leaves, without_subclasses


@exportable.patch(
    "monai.data.meta_tensor:MetaTensor.__new__",
    name="monai.meta_tensor",
    model="MetaTensor",
    when=lambda call: by_dynamo(),
)
def new(
    cls: type, x: Any, affine: Any, meta: Any, applied_operations: Any, *_: Any, **kwargs: Any
) -> Any:
    """Dynamo's tensors can't become a `MetaTensor`.

    The stand-in is one of dynamo's own tensors that has `as_tensor()`, `affine`, `meta` and
    `applied_operations`, and hands them on through operators. `isinstance(x, MetaTensor)` is false.
    """
    if not (isinstance(x, torch.Tensor) and is_fake(x)):
        return NotImplemented
    if meta is None:
        meta = getattr(x, "meta", {})
    meta = {"affine": torch.eye(4, dtype=torch.float64), **meta}
    if affine is not None:
        meta["affine"] = torch.as_tensor(affine)
    options = {name: kwargs[name] for name in ("dtype", "device") if name in kwargs}
    return _carrying((x.to(**options) if options else x)[...], meta, applied_operations or [])


def _carrying(x: Any, meta: dict[str, Any], applied_operations: list[Any]) -> Any:
    if not isinstance(x, _Carrier):
        x.__class__ = _carrier_class(x.__class__)
    x.meta, x.applied_operations = dict(meta), list(applied_operations)
    return x


@functools.cache
def _carrier_class(base: type) -> type:
    return type("MetaTensorStandIn", (base, _Carrier), {"__torch_function__": classmethod(_run)})


def _run(cls: type, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    with without_subclasses():
        result = func(*args, **(kwargs or {}))
    inputs = tree_leaves((args, kwargs))
    source = next(x for x in inputs if isinstance(x, _Carrier))
    for y in tree_leaves(result):
        if isinstance(y, torch.Tensor) and is_fake(y) and not any(y is x for x in inputs):
            _carrying(y, source.meta, source.applied_operations)
    return result


class _Carrier:
    meta: dict[str, Any]
    applied_operations: list[Any]

    @property
    def affine(self) -> torch.Tensor:
        return self.meta["affine"]

    @affine.setter
    def affine(self, value: torch.Tensor) -> None:
        self.meta["affine"] = value

    def as_tensor(self: Any) -> torch.Tensor:
        result = self[...]
        result.__class__ = type(self).__base__
        return result

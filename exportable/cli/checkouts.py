"""Import `package.module:callable` or `path/file.py:callable`, as its authors would run it."""

import ast
import contextlib
import importlib
import importlib.machinery
import importlib.util
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from exportable.cli.packages import Packages
from exportable.cli.stubs import stub_hint
from exportable.cli.terminal import UsageError, describe, suggestion
from exportable.codemod.discovery import project_root, top_package

_aliases = itertools.count(1)


def resolve(source: str, name: str, tell: Callable[[str], None] = lambda note: None) -> Any:
    """The attribute `name`, which may be dotted, of the module or file `source`."""
    is_file = source.endswith(".py") or "/" in source or os.sep in source
    path = Path(source).expanduser().resolve()
    if is_file and not (path.is_file() or (path / "__init__.py").is_file()):
        raise UsageError(f"{source}: no such file")
    if is_file and path.is_file() and path.suffix != ".py":
        raise UsageError(f"{source} is not a Python file. Weights go after --checkpoint")
    packages = Packages()
    try:
        with _no_arguments(source):
            found: Any = packages.imported(
                lambda: _import_file(path, packages) if is_file else _import_module(source)
            )
    except SystemExit as error:
        raise UsageError(
            f"{source} exits when it is imported. Put its script under"
            ' `if __name__ == "__main__":`, or name the file that defines the model'
        ) from error
    except Exception as error:
        message = f"cannot import {source}: {describe(error)}{stub_hint(error)}"
        raise UsageError(message + _before(packages, error)) from error
    for part in name.split("."):
        if not hasattr(found, part):
            hint = suggestion(part, dir(found)) or _defined_in(found)
            raise UsageError(f"{source} has no {name!r}.{hint}{_before(packages)}")
        found = getattr(found, part)
    for file, failure in packages.failures.items():
        tell(f"{file} ran only in part, as it fails: {describe(failure)}")
    return found


def _before(packages: Packages, last: Exception | None = None) -> str:
    return "".join(
        f"\nBefore that, {file} failed: {describe(error)}{stub_hint(error)}"
        for file, error in packages.failures.items()
        if str(error) != str(last)
    )


def _defined_in(module: Any) -> str:
    names = [
        name
        for name, value in getattr(module, "__dict__", {}).items()
        if callable(value) and getattr(value, "__module__", None) == getattr(module, "__name__", "")
    ]
    return f" It defines: {', '.join(names)}." if names else ""


@contextlib.contextmanager
def _no_arguments(program: str) -> Iterator[None]:
    """Research code often parses the command line on import, and ours is not meant for it."""
    before, sys.argv = sys.argv, [program]
    try:
        yield
    finally:
        sys.argv = before


def _search(first: list[Path], last: list[Path]) -> None:
    """Extend the import path for good: the model may import more as it runs."""
    front = list(dict.fromkeys(map(str, first)))
    sys.path[:] = dict.fromkeys([*front, *sys.path, *map(str, last)])
    importlib.invalidate_caches()


def _import_module(name: str) -> ModuleType:
    _search([Path.cwd()], [])
    return importlib.import_module(name)


def _import_file(path: Path, packages: Packages) -> ModuleType:
    path = path / "__init__.py" if path.is_dir() else path
    top = top_package(path.parent)
    # A relative import needs a package around it, even where nobody wrote an __init__.py.
    if depth := _relative_depth(path):
        needed = path.parents[min(depth, len(path.parents)) - 1]
        top = top if top and needed.is_relative_to(top) else top_package(needed) or needed
    top = top or path
    root = project_root(path.parent)
    above = [folder for folder in top.parents if root and folder.is_relative_to(root)]
    # A package's own folder comes last, or its `types.py` would hide the standard library's.
    _search([top.parent, *above], [Path.cwd(), *path.parents[:2]])

    inner = () if top == path else path.relative_to(top).with_suffix("").parts
    inner = tuple(part for part in inner if part != "__init__")
    name = _import_top(top, packages)
    if inner and "." in inner[-1]:
        parent = importlib.import_module(".".join((name, *inner[:-1])))
        return _execute(f"{parent.__name__}.{inner[-1].replace('.', '_')}", path, packages)
    return importlib.import_module(".".join((name, *inner)))


def _relative_depth(path: Path) -> int:
    tree = ast.parse(path.read_bytes(), str(path))
    return max((n.level for n in ast.walk(tree) if isinstance(n, ast.ImportFrom)), default=0)


def _import_top(top: Path, packages: Packages) -> str:
    """The name under which the file or package `top` imports: its own, unless that is taken."""
    name = top.stem if top.is_file() else top.name
    with contextlib.suppress(ValueError):
        spec = None if "." in name else importlib.util.find_spec(name)
        if spec and str(top) in (spec.origin, *(spec.submodule_search_locations or ())):
            return name
    return _execute(f"_checkout{next(_aliases)}_{name.replace('.', '_')}", top, packages).__name__


def _execute(name: str, path: Path, packages: Packages) -> ModuleType:
    file = path / "__init__.py" if path.is_dir() else path
    spec = importlib.util.spec_from_file_location(name, file) if file.is_file() else None
    if spec is None:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(path)]
    packages.adapt(spec)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if spec.loader:
        spec.loader.exec_module(module)
    return module

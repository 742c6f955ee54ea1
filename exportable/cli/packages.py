"""Import a file although the `__init__.py` of a package around it fails.

A research package's `__init__.py` often imports its training code, with all that this needs. It
may also register or configure something that the model relies on, so it is always tried first.
"""

import ast
import importlib.machinery
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from types import ModuleType

from exportable.capture.sites import is_installed, is_users


class Packages:
    """A finder for `sys.meta_path`, which runs as much as it can of the packages in `failures`."""

    def __init__(self) -> None:
        #: Why each `__init__.py` failed.
        self.failures: dict[str, BaseException] = {}

    def imported(self, attempt: Callable[[], ModuleType]) -> ModuleType:
        """The result of `attempt`, which is repeated for each package that gets in its way."""
        before = set(sys.modules)
        sys.meta_path.insert(0, self)
        try:
            while True:
                try:
                    return attempt()
                except (Exception, SystemExit) as error:
                    if (file := self._package_at_fault(error)) is None:
                        raise
                    self.failures[file] = error
                for name in set(sys.modules) - before:
                    if _is_of_a_checkout(sys.modules[name]):
                        del sys.modules[name]
        finally:
            sys.meta_path.remove(self)

    def _package_at_fault(self, error: BaseException) -> str | None:
        files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
        files += [error.filename or ""] if isinstance(error, SyntaxError) else []
        packages = (f for f in files if os.path.basename(f) == "__init__.py" and _is_local(f))
        return next((file for file in packages if file not in self.failures), None)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not self.failures:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        return spec and self.adapt(spec)

    def adapt(self, spec: importlib.machinery.ModuleSpec) -> importlib.machinery.ModuleSpec:
        if spec.origin in self.failures:
            spec.loader = _Forgiving(spec.name, spec.origin)
        return spec


class _Forgiving(importlib.machinery.SourceFileLoader):
    """Runs the statements up to the first that fails, and after it only the imports that work."""

    def exec_module(self, module: ModuleType) -> None:
        try:
            statements = ast.parse(self.get_data(self.path), self.path).body
        except SyntaxError:
            return
        future: list[ast.stmt] = []
        has_failed = False
        for statement in statements:
            if isinstance(statement, ast.ImportFrom) and statement.module == "__future__":
                future.append(statement)
            elif not has_failed or isinstance(statement, (ast.Import, ast.ImportFrom)):
                try:
                    tree = ast.Module([*future, statement], [])
                    exec(compile(tree, self.path, "exec", dont_inherit=True), vars(module))
                except (Exception, SystemExit):
                    has_failed = True


def _is_local(file: str) -> bool:
    return is_users(file) and not is_installed(file)


def _is_of_a_checkout(module: ModuleType) -> bool:
    """A namespace package has no file. It goes too, as it holds the modules that are in it."""
    known = getattr(module, "__dict__", {})
    if isinstance(known.get("__loader__"), importlib.machinery.NamespaceLoader):
        files = (getattr(inner, "__file__", None) for inner in known.values())
        return any(isinstance(file, str) and _is_local(file) for file in files)
    return str(known.get("__file__")).endswith(".py") and _is_local(known["__file__"])

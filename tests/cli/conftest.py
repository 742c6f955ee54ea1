import sys
import textwrap
from pathlib import Path

import pytest
from typer.testing import CliRunner

from exportable.cli.app import app


@pytest.fixture(autouse=True)
def _scratch_project(tmp_path, monkeypatch):
    """Each test has its own current folder, and the modules it imports from there go with it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        found = vars(sys.modules[name]) if hasattr(sys.modules[name], "__dict__") else {}
        if str(tmp_path) in f"{found.get('__file__')} {found.get('__path__')}":
            del sys.modules[name]


@pytest.fixture
def run():
    """Run a command line, and check its exit status and that nothing was raised."""

    def run(command, status=0):
        arguments = command.split() if isinstance(command, str) else command
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def write():
    def write(name, content=""):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        data = textwrap.dedent(content).encode() if isinstance(content, str) else content
        path.write_bytes(data)
        return path

    return write

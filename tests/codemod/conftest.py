import importlib.util
import itertools
import sys
import textwrap
from pathlib import Path

import pytest

from exportable import codemod

HEADER = """\
import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.autograd import Variable


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.ratio, self.ramp, self.cache, self.size = 0.7, None, {}, (8, 12)
        self.mask = self.make_mask(self.size)
INIT
    def make_mask(self, size):
        return torch.arange(size[0])[:, None] * torch.arange(size[1])

    def forward(self, x):
"""
_numbers = itertools.count()


@pytest.fixture
def net():
    """The source of a module whose `forward(self, x)` has the given body."""

    def indented(lines):
        return textwrap.indent(textwrap.dedent(lines).strip(), " " * 8) + "\n"

    return lambda body, init="": HEADER.replace("INIT\n", indented(init)) + indented(body)


@pytest.fixture
def run_rules():
    """The result of the codemod on one file."""

    def run(source, **options):
        (result,) = codemod.run({Path("net.py"): textwrap.dedent(source)}, jobs=1, **options)
        assert result.skipped is None
        return result

    return run


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import source text as a module that has a file."""

    def load(source):
        path = tmp_path / f"loaded_{next(_numbers)}.py"
        path.write_text(textwrap.dedent(source), "utf-8")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, path.stem, module)
        spec.loader.exec_module(module)
        return module

    return load

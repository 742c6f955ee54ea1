"""However a project is divided among batches and processes, the results are those of the whole."""

import gc
import os
import sys
from pathlib import Path

import pytest

from exportable import codemod
from exportable.codemod import batches, rounds, runner, workers
from exportable.codemod.analysis.paths import Paths

MODEL = """
import torch
{imports}

class Net({base}):
    def forward(self, x):
        return {result}
"""
HALVE = "def halve(x, size):\n    return x[..., : int(size / 2)]\n"
forks = pytest.mark.skipif(sys.platform != "linux", reason="forks only on Linux")


def model(result, imports="", base="torch.nn.Module"):
    return MODEL.format(imports=imports, base=base, result=result)


PROJECT = {
    "/p/__init__.py": "from .helpers import halve\n",
    "/p/helpers.py": HALVE,
    "/p/sized.py": model("halve(x, x.shape[3])", "from . import halve"),
    "/p/constant.py": model("halve(x, 8)", "from .helpers import halve"),
    "/p/alone.py": model("x.view(len(x), -1)"),
    "/p/base.py": model("self.step(x)") + "    def step(self, x):\n        return x\n",
    "/p/heir.py": (
        "from .base import Net\nclass Heir(Net):  # forward is inherited\n"
        "    def step(self, x):\n        return x / x.max().item()\n"
    ),
    "/p/broken.py": "def forward(",
    "/p/settings.py": "RATE = 1\n",
}


def results(files, jobs=1, **options):
    return codemod.run({Path(name): text for name, text in files.items()}, jobs=jobs, **options)


def codes(found):
    return {r.path.stem: [f.code for f in r.findings] for r in found if r.findings}


@pytest.fixture
def divide(monkeypatch):
    """From the call on, any project is large enough to divide, to share out and to shelve."""

    def divide(guess=True):
        monkeypatch.setattr(batches, "BATCH_CHARACTERS", 1)
        monkeypatch.setattr(runner, "_WORTH_A_POOL", 0)
        monkeypatch.setattr(rounds, "_WORTH_SHELVING", 0)
        if not guess:
            monkeypatch.setattr(batches._Imports, "links", lambda self: ())

    return divide


def test_files_that_share_code_share_a_batch(divide):
    divide()
    division = batches.divided(PROJECT, Paths(PROJECT))
    assert sorted(path for batch in division for path in batch) == sorted(PROJECT)
    together = [{Path(path).stem for path in batch} for batch in division if len(batch) > 1]
    assert together == [{"sized", "constant", "helpers"}, {"base", "heir"}]


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=forks)])
@pytest.mark.parametrize("guess", [True, False], ids=["a right guess", "a wrong guess"])
@pytest.mark.parametrize("fix", [False, True])
def test_the_division_changes_no_result(divide, jobs, guess, fix):
    whole = results(PROJECT, fix=fix, unsafe=True)
    touched = {r.path.stem for r in whole if r.findings or r.fixed}
    assert touched == {"helpers", "alone", "heir"}
    divide(guess)
    assert results(PROJECT, jobs, fix=fix, unsafe=True) == whole


@pytest.mark.parametrize("guess", [True, False], ids=["a right guess", "a wrong guess"])
@pytest.mark.parametrize("name", PROJECT)
def test_one_file_gets_what_it_gets_among_all(divide, guess, name):
    whole = [result for result in results(PROJECT) if result.path == Path(name)]
    assert results(PROJECT, only=[Path(name)]) == whole
    divide(guess)
    assert results(PROJECT, only=[Path(name)]) == whole


def test_progress_counts_each_file_once_though_batches_run_again(divide):
    divide(guess=False)
    told = []
    results(PROJECT, on_progress=lambda *counts: told.append(counts))
    assert told == [(done + 1, len(PROJECT)) for done in range(len(PROJECT))]


def test_a_later_round_analyses_the_fixed_text_and_keeps_the_earlier_fixes(monkeypatch):
    seen = []

    def recorded(batch, texts, paths, trees, make=runner.Round):
        seen.append((texts["/p/alone.py"], set(trees)))
        return make(batch, texts, paths, trees)

    monkeypatch.setattr(runner, "Round", recorded)
    files = {name: PROJECT[name] for name in ("/p/alone.py", "/p/base.py")}
    alone, _ = results(files, fix=True, unsafe=True)
    assert seen == [(files["/p/alone.py"], set()), (alone.source, {"/p/base.py"})]
    assert [finding.code for finding in alone.fixed] == ["EX103"]
    assert not alone.findings


def test_the_collector_is_left_as_it_was():
    assert codes(results(PROJECT))
    assert gc.isenabled()


@forks
def test_workers_inherit_what_cannot_be_pickled_and_keep_the_order():
    found = list(workers.spread(lambda n: (n * n, os.getpid()), range(20), jobs=2, chunk=3))
    assert [square for square, _ in found] == [n * n for n in range(20)]
    assert os.getpid() not in {pid for _, pid in found}


@forks
def test_an_error_in_a_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(workers.spread(lambda n: 1 / n, [1, 0, 2], jobs=2))

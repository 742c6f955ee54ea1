"""Checkouts whose `__init__.py` fails, or that import what is not installed."""

import sys

import pytest
import torch

from exportable.cli.loading import load
from exportable.cli.spec import ModelSpec
from exportable.cli.terminal import UsageError

NET = """
    from torch import nn

    from .blocks import SCALE

    class Net(nn.Module):
        def forward(self, x):
            return x * SCALE
"""


def job(model="repo/zoo/archs/net.py:Net", **options):
    return load(ModelSpec(model, inputs=["2"], **options))


def assert_triples(made):
    torch.testing.assert_close(made.run(), 3 * made.args[0])


@pytest.fixture(autouse=True)
def _checkout(write):
    write("repo/zoo/archs/net.py", NET)
    write("repo/zoo/archs/blocks.py", "SCALE = 3")
    write("repo/zoo/__init__.py")
    write("repo/zoo/archs/__init__.py")


@pytest.mark.parametrize("package", ["zoo", "zoo/archs"])
@pytest.mark.parametrize(
    "code", ["import absent_trainer", "raise SystemExit(1)", "open('absent.yml')", "print 'old'"]
)
def test_a_package_that_fails_is_passed_over(write, package, code):
    write(f"repo/{package}/__init__.py", code)
    made = job()
    assert_triples(made)
    assert any("__init__.py ran only in part" in note for note in made.notes)


def test_what_a_failing_package_does_offer_is_there(write):
    write("repo/zoo/__init__.py", "from .train import *\nfrom .constants import SCALE")
    write("repo/zoo/train.py", "import absent_trainer")
    write("repo/zoo/constants.py", "SCALE = 3")
    write("repo/zoo/archs/blocks.py", "from zoo import SCALE")
    assert_triples(job())


def test_a_package_that_works_is_run(write):
    write("repo/zoo/archs/blocks.py", "SCALE = 1")
    write("repo/zoo/archs/__init__.py", "from . import blocks\nblocks.SCALE = 3")
    assert_triples(job())


def test_a_name_that_the_package_never_got_to_is_explained(write):
    write("repo/zoo/__init__.py", "import absent_trainer\nSCALE = 3")
    write("repo/zoo/archs/blocks.py", "from zoo import SCALE")
    with pytest.raises(UsageError, match=r"(?s)SCALE.*Before that.*--stub absent_trainer"):
        job()


@pytest.mark.parametrize(
    "code",
    [
        "import absent",
        "from absent.deep.er import thing",
        "from absent import *",
        "import absent\nclass Hook(absent.Hook): pass",
        "from absent import MODELS\n@MODELS.register_module()\nclass Other: pass",
        "import absent\ndef draw(x: absent.Image | None = absent.LINEAR): pass",
    ],
)
def test_an_unused_import_is_stubbed_on_request(write, code):
    write("repo/zoo/archs/blocks.py", f"{code}\nSCALE = 3")
    with pytest.raises(UsageError, match="add --stub absent"):
        job()
    assert_triples(job(stubs=["absent"]))
    assert "absent" not in sys.modules


@pytest.mark.parametrize("method", ["__init__", "forward"])
def test_a_stub_that_the_model_uses_is_an_error(write, method):
    uses = f"""
        import absent
        from torch import nn

        class Net(nn.Module):
            def forward(self, x):
                return x

            def {method}(self, x=None):
                absent.load_weights(self)
    """
    write("uses.py", uses)
    with pytest.raises(UsageError, match=r"uses absent\.load_weights, which --stub left out"):
        job("uses.py:Net", stubs=["absent"]).run()

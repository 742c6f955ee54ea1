import itertools
import os
import re
import warnings

import pytest
import torch

import support

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="export the patches' test models from here")


def pytest_configure(config):
    support.DEVICE = config.getoption("device")
    support.reuse_dynamos_tables()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Only tests with the marker see NVIDIA's builder, so the others are the same without it."""
    wanted = item.get_closest_marker("tensorrt")
    os.environ["EXPORTABLE_TENSORRT"] = "tensorrt_rtx" if wanted else "none"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["tracer", "dynamo"])
def exporter(request):
    return request.param


@pytest.fixture
def registry(monkeypatch):
    """Forget, after the test, the patches that it registers."""
    from exportable.engine import registry

    registry.all_patches()
    monkeypatch.setattr(registry, "_patches", dict(registry._patches))
    return registry


@pytest.fixture
def stock(tmp_path):
    """Export with torch alone, by default on the tracer. `axes` is for every input."""
    numbers = itertools.count()

    def export(model, args, axes=None, **options):
        path = tmp_path / f"stock{next(numbers)}.onnx"
        options = {"dynamo": False, "verbose": False, **options}
        if axes:
            names = options.setdefault("input_names", [f"input{i}" for i in range(len(args))])
            options["dynamic_axes"] = dict.fromkeys(names, axes)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(model.eval(), args, path, **options)
        return path

    return export


@pytest.fixture
def codes():
    """The codes of a report's errors and warnings."""
    return lambda report: {f.code for f in report.findings if f.severity != "note"}


#: Tests that torch 2.9 can't pass, by a pattern in their names. docs/targets.md states each limit.
_TORCH_2_9 = {
    r"(free_functions|every_width).*dynamo|dynamo-(EX204|float32 would|conditional resize)": (
        "dynamo can't slice, pad or resize by a size that the graph computes"
    ),
    r"dynamo-(EX202|cache with an early)|caches_neither.*dynamo": (
        "dynamo refuses a forward that stores a tensor on its module"
    ),
    r"test_(multi_head_attention|assignment|assignment_needs\w+|writes_through_views)\[dynamo": (
        "dynamo assumes that no dynamic size is 1"
    ),
    r"box_functions_with_an_example": "torchvision's masks_to_boxes raises on an empty mask",
}


def pytest_collection_modifyitems(items):
    for item in items if torch.__version__ < "2.10" else ():
        for pattern, reason in _TORCH_2_9.items():
            if re.search(pattern, item.name):
                item.add_marker(pytest.mark.xfail(reason=reason))

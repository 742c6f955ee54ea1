import itertools
import warnings

import pytest
import torch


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

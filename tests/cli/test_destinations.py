"""What the commands write, and what they must not write over."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

EXPORT = "export nets.py:net --exporter tracer"


@pytest.fixture(autouse=True)
def _project(write):
    write("nets.py", "import torch\nfrom sizes import N\nnet = torch.nn.Linear(N, 200)")
    write("sizes.py", "N = 3")
    torch.save(torch.nn.Linear(3, 200).state_dict(), "weights.pt")
    np.save("x.npy", np.ones((2, 3), np.float32))
    Path("link.onnx").symlink_to("weights.pt")
    os.link("x.npy", "same.onnx")


def contents():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "options",
    [
        *(f"-o {name}" for name in ("weights.pt", "x.npy", "nets.py", "sizes.py")),
        "-o link.onnx",
        "-o same.onnx",
        "--report weights.pt",
        "--keep-refused x.npy",
        "-o a.onnx --report a.onnx.data",
    ],
)
def test_no_input_is_overwritten(run, options):
    before = contents()
    assert "would overwrite" in run(f"{EXPORT} -c weights.pt -i x.npy {options}", 2).stderr
    assert contents() == before


def test_external_data_is_spared_by_a_report_and_goes_with_its_graph(run):
    run(f"{EXPORT} -i 2x3 --external-data")
    assert Path("net.onnx.data").stat().st_size >= 3 * 200 * 4
    assert "would overwrite" in run("verify nets.py:net net.onnx --report net.onnx.data", 2).stderr
    run(f"{EXPORT} -i 2x3")
    assert not Path("net.onnx.data").exists()
    onnx.checker.check_model("net.onnx")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--metadata owner", "KEY=VALUE"),
        ("--metadata a=1 --metadata a=2", "twice"),
        ("--metadata exportable.claim=1", "starts as ours do"),
        ("-d batch --also-at batch=99999999999999", "does not fit in"),
        ("-o absent/net.onnx", "no folder"),
    ],
)
def test_bad_options_write_nothing(run, options, cause):
    before = contents()
    assert cause in run(f"{EXPORT} -i 2x3 {options}", 2).stderr
    assert contents() == before

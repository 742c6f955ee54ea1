import json
import os
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from benchmarks import codemod, compare, suite, tables
from benchmarks.processes import Caps, Failure, forked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_peak_memory_is_the_forks_own(tmp_path):
    ballast = b"x" * 300_000_000
    size, peak = forked(lambda: len(b"y" * 100_000_000), Caps(60, 100), tmp_path / "log")
    assert 0.9 * size < peak < len(ballast) / 2


@pytest.mark.parametrize(
    ("job", "caps", "status", "detail"),
    [
        (lambda: time.sleep(60), Caps(0.1, 100), "timed out", "over 0.1 s"),
        (lambda: time.sleep(60), Caps(60, 0.001), "out of memory", "over 0.001 GB"),
        (lambda: os._exit(3), Caps(60, 100), "failed", "the process died"),
        (lambda: os.stat("/no/such/file"), Caps(60, 100), "failed", "directory: 'file'"),
    ],
)
def test_failures_are_recorded_as_such(tmp_path, job, caps, status, detail):
    with pytest.raises(Failure) as caught:
        forked(job, caps, tmp_path / "log")
    assert caught.value.status == status
    assert caught.value.detail.endswith(detail)


@pytest.fixture
def measure(tmp_path):
    """The harness forks, so it gets a process in which no test has started torch's threads."""

    def measure(*options):
        command = [sys.executable, "-m", compare.__name__, "torch.nn:Conv2d", "-i", "1x3x8x8"]
        command += ["-a", "3", "-a", "4", "-a", "3", "--repeats", "2", "--min-seconds", "0"]
        command += ["--work", tmp_path, "-o", tmp_path / "results/conv.json", *options]
        subprocess.run(command, cwd=suite.PAGE.parents[1], check=True)
        return json.loads((tmp_path / "results/conv.json").read_text())

    return measure


def test_a_whole_run_then_one_with_a_kept_peer_that_is_wrong(measure, tmp_path):
    first = measure()
    assert first["multiply_adds"] == 6 * 6 * 4 * 3 * 3 * 3
    assert len(first["graphs"]) == 8
    for graph in first["graphs"].values():
        assert (graph["status"], graph["nodes"], len(graph["latency_seconds"])) == ("right", 1, 2)
        assert graph["file_bytes"] > 4 * 4 * 3 * 3 * 3

    path = tmp_path / "Conv2d/tracer/model.onnx"
    model = onnx.load(path)
    weights = model.graph.initializer[0]
    weights.raw_data = (np.frombuffer(weights.raw_data, np.float32) * 2).tobytes()
    onnx.save(model, path)
    options = "--reuse-peers --peers tracer,dynamo --exporters tracer --resident-gigabytes 0"
    second = measure(*options.split())["graphs"]
    assert second["tracer"]["status"] == "wrong"
    assert "latency_seconds" not in second["tracer"]
    for name, is_kept in (("dynamo", True), ("exportable-tracer", False)):
        assert (
            second[name]["export_seconds"] == first["graphs"][name]["export_seconds"]
        ) == is_kept
        assert (len(second[name]["latency_seconds"]), len(second[name]["load_seconds"])) == (2, 3)


def result(name, multiply_adds, **latencies):
    def graph(seconds):
        if isinstance(seconds, str):
            return {"status": seconds}
        sizes = dict.fromkeys(("export_bytes", "file_bytes", "inference_bytes", "nodes"), 1000)
        return {"status": "right", "latency_seconds": seconds, "export_seconds": [1.0], **sizes}

    return {
        "name": name,
        "series": "net",
        "multiply_adds": multiply_adds,
        "matmul_multiply_adds_per_second": 1e10,
        "threads": 1,
        "target": "cpu",
        "machine": {"cpu": "A CPU", "cores": 2, "versions": {}},
        "graphs": {key.replace("_", "-"): graph(value) for key, value in latencies.items()},
    }


def test_the_page_compares_medians_with_the_best_right_peer(tmp_path):
    small = result("small", 1e9, tracer="wrong", dynamo=[2, 3, 9], exportable_tracer=[1.5])
    compare.save(tmp_path / "small.json", small)
    compare.save(tmp_path / "large.json", result("large", 4e9, exportable_tracer=[4.5]))
    compare.save(tmp_path / "entering.json", {"bert": {"first": 1.5}})
    page = tmp_path / "page.md"
    page.write_text(f"above\n{suite.START}\nstale\n{suite.END}\nbelow\n")
    arguments = ["--render-only", "--results", str(tmp_path), "--page", str(page)]
    assert CliRunner().invoke(suite.app, arguments, catch_exceptions=False).exit_code == 0

    text = page.read_text()
    assert "| small | 3.00 s, dynamo | 1.50 s, **2.00x** | n/a | 100 ms |" in text
    assert "| large | 4.00 G, 4.00x | 4.50 s, 3.00x |" in text
    assert "3.00 s (2.00 to 9.00)" in tables.details(small)
    assert text.startswith("above") and text.endswith("below\n") and "stale" not in text
    assert page.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_the_codemod_benchmark(tmp_path):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/a.py").write_text("a = 1\nb = 2\n")
    output = tmp_path / "codemod.json"
    arguments = ["--source", str(tmp_path / "package"), "--repeats", "1", "-o", str(output)]
    printed = CliRunner().invoke(codemod.app, arguments, catch_exceptions=False).stdout
    assert "1 file, 2 lines" in printed
    assert "exportable fix --diff --jobs 1" in json.loads(output.read_text())["seconds"]

import json
import os
import shutil
import subprocess
import sys
import time

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from typer.testing import CliRunner

from benchmarks import codemod, compare, jobs, suite, tables
from benchmarks.graph_server import GraphServer
from benchmarks.making import Workshop
from benchmarks.processes import Caps, Failure, forked
from benchmarks.settings import Settings
from benchmarks.torch_server import TorchServer
from exportable.cli.spec import ModelSpec
from exportable.cli.terminal import UsageError

CUDA = "CUDAExecutionProvider"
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
    shutil.copytree(tmp_path / "Conv2d", tmp_path / "before/Conv2d")
    second = measure(*options.split(), "--earlier", tmp_path / "before")["graphs"]
    assert second["earlier"]["status"] == "right" and second["earlier"]["latency_seconds"]
    assert second["tracer"]["status"] == "wrong"
    assert "latency_seconds" not in second["tracer"]
    for name, is_kept in (("dynamo", True), ("exportable-tracer", False)):
        assert (
            second[name]["export_seconds"] == first["graphs"][name]["export_seconds"]
        ) == is_kept
        assert (len(second[name]["latency_seconds"]), len(second[name]["load_seconds"])) == (2, 3)


@pytest.mark.slow
def test_the_mode_for_a_gpu_on_the_cpu_provider(measure, tmp_path):
    found = measure("--precision=float16", "--peers=tracer,eager,compile", "--exporters=tracer")
    assert list(found["graphs"]) == ["tracer", "eager", "compile", "exportable-tracer"]
    for name, graph in found["graphs"].items():
        assert (graph["status"], len(graph["latency_seconds"])) == ("right", 2), name
        assert graph["judge"] == "reference" and "detail" not in graph
    for name in ("tracer", "exportable-tracer", "matmul"):
        graph = onnx.load(tmp_path / "Conv2d" / name / "model.onnx").graph
        types = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
        assert types == {onnx.TensorProto.FLOAT16}, name
    assert "CPU provider, float16" in tables.conditions([found])


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_torch_itself_runs_on_the_saved_inputs_under_autocast(tmp_path, precision):
    spec = ModelSpec("torch.nn:Linear", arguments=["3", "4"], inputs=["2x3"])
    threads, x = torch.get_num_threads(), torch.arange(6.0).reshape(2, 3)
    job = jobs.prepare(spec, threads)
    np.savez(tmp_path / "inputs.npz", **dict.fromkeys(job.inputs, x.numpy()))
    settings = Settings(precision=precision, threads=threads)
    server = TorchServer(spec, settings, tmp_path / "inputs.npz", compiled=False)
    with torch.backends.cudnn.flags():
        server.load()
    server.save_outputs(tmp_path / "outputs.npz")
    (y,) = np.load(tmp_path / "outputs.npz").values()
    assert y.dtype == precision
    np.testing.assert_allclose(y, job.model(x).detach(), atol=0.01)


@pytest.mark.skipif(CUDA in onnxruntime.get_available_providers(), reason="has the provider")
def test_the_cpu_never_stands_in_for_a_gpu(tmp_path):
    jobs.write_matmul(tmp_path, 4, "float32")
    server = GraphServer(tmp_path / "model.onnx", tmp_path / "inputs.npz", 1, "cpu", CUDA)
    with pytest.raises(RuntimeError, match="did not start"), pytest.warns(UserWarning):
        server.load()
    settings = Settings(device="cuda")
    assert settings.target == "cuda" and {"eager", "compile"} < set(settings.graphs)
    with pytest.raises(UsageError, match="has no CUDA provider"):
        Workshop(ModelSpec("torch.nn:ReLU"), settings, tmp_path, print).machine()


def test_torch_itself_is_not_taken_for_a_stock_graph():
    found = result("net", 1e9, dynamo=[3], eager=[2], compile="run failed", exportable_tracer=[1])
    assert tables.details(found).endswith(
        "is 3.00x that of the best stock graph, dynamo; 2.00x that of eager;"
        " 0.10x that of the floor."
    )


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
    (tmp_path / "exporters.json").write_text(json.dumps([{"model": "resnet18"}]))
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


def test_the_codemod_benchmark_checks_a_large_folder_and_a_few_of_its_files(tmp_path):
    for name in ("small/a.py", *(f"large/{n}.py" for n in range(5))):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("def forward(x):\n    return x\n")
    output = tmp_path / "codemod.json"
    arguments = ["--source", str(tmp_path / "small"), "--large", str(tmp_path / "large")]
    printed = CliRunner().invoke(codemod.app, [*arguments, "--repeats", "1", "-o", str(output)])
    assert "large: 5 files, 10 lines" in printed.stdout
    assert "| exportable check, 3 files |" in printed.stdout
    peaks = json.loads(output.read_text())["large"]["peak_bytes"]
    assert peaks["exportable check --jobs 1"] > peaks["ast.parse"]

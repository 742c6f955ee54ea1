"""Building, running and saving engines: with a mock, and with NVIDIA's builder where marked."""

import inspect
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

import exportable
from exportable import ExportError, Report
from exportable.cli.app import app
from exportable.verification.tensorrt import builder, limits
from support import Apply

MOCK = Path(__file__).with_name("mock_tensorrt.py")
X = torch.arange(-6.0, 6).reshape(3, 4)


class Negate(nn.Module):
    def forward(self, x):
        x = x.relu()
        return -x, x.argmax(1)


def line(function, offset):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def finding(report, code):
    [found] = [f for f in report.findings if f.code == f"tensorrt-{code}"]
    return found


@pytest.fixture
def export(tmp_path):
    def run(model=None, x=X, axes=None, **options):
        options = {"target": "tensorrt", "dynamo": False, **options}
        names = {"input_names": ["x"], "dynamic_axes": axes and {"x": axes}}
        return exportable.export(model or Negate(), x, tmp_path / "m.onnx", **names, **options)

    return run


@pytest.fixture
def mock(tmp_path_factory, monkeypatch):
    """Installs the mock. Call the result to make it misbehave."""
    folder = tmp_path_factory.mktemp("packages")
    (folder / "tensorrt").mkdir()
    shutil.copy(MOCK, folder / "tensorrt" / "__init__.py")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setenv("EXPORTABLE_TENSORRT", "tensorrt")
    monkeypatch.setattr(builder, "device", lambda: None)
    return lambda fault: monkeypatch.setenv("MOCK_TENSORRT", fault)


def test_the_engine_is_built_for_the_declared_range_and_saved(mock, export, tmp_path):
    report = export(axes={0: "rows=2..50", 1: "columns"}, engine=tmp_path / "m.engine")
    assert report.ok and (report.tensorrt, report.builder) == ("built", "TensorRT 10.3.0")
    most = max(trial.sizes["columns"] for trial in report.trials)
    assert report.engine_sizes == {"rows": "2..50", "columns": f"1..{most}"}
    assert (tmp_path / "m.engine").read_bytes().startswith(b"[[2, 1], [3, 4], [50, %d]]" % most)
    assert "built by TensorRT, not run in it" in str(report)
    assert "declare columns=" in finding(report, "scope").remedy
    assert Report.from_json(report.to_json()) == report


def test_the_range_ends_where_the_model_takes_all_sizes_at_once(mock, export):
    report = export(nn.InstanceNorm2d(2), torch.randn(1, 2, 8, 8), {2: "h", 3: "w"})
    least = [int(sizes.partition("..")[0]) for sizes in report.engine_sizes.values()]
    assert any(trial.status == "ok" and trial.sizes["h"] == 1 for trial in report.trials)
    assert report.ok and least != [1, 1]


@pytest.mark.parametrize(("target", "stage"), [("10.3", "built"), ("10.4", "checked")])
def test_only_the_version_named_builds(mock, export, target, stage):
    report = export(target=f"tensorrt-{target}")
    assert report.ok and report.tensorrt == stage
    assert ("not the version named" in str(report)) == (stage == "checked")


@pytest.mark.parametrize(
    ("fault", "code", "severity", "words"),
    [
        ("crash", "builder", "error", "crashed (Killed): chatter"),
        ("hang", "builder", "error", "gave no answer in 1 s"),
        ("driver", "driver", "warning", "asked for a GPU's driver"),
        ("no gpu", "scope", "note", "tensorrt did not start: it raised TypeError"),
        ("refuse", "refused", "error", "refuses Neg: /Neg_0 has no runners"),
    ],
)
def test_a_builder_that_gives_no_engine(mock, export, monkeypatch, fault, code, severity, words):
    mock(fault)
    if fault == "hang":
        monkeypatch.setattr(builder, "SECONDS", 1)
    report = export()
    found = finding(report, code)
    assert found.severity == severity and words in found.message
    assert report.tensorrt == "checked" and report.ok == (severity != "error")
    assert found.location == (line(Negate.forward, 2) if fault == "refuse" else None)


@pytest.mark.parametrize("fault", [pytest.param("wrong", marks=pytest.mark.slow), ""])
def test_on_a_gpu_the_engine_is_what_is_compared(mock, export, monkeypatch, tmp_path, fault):
    mock(fault)
    monkeypatch.setattr(builder, "device", lambda: "cpu")
    report = export(axes={0: "rows"}, engine=tmp_path / "m.engine", source_fixes=False)
    assert (report.tensorrt, report.runtime) == ("run", "TensorRT 10.3.0")
    assert len({trial.sizes["rows"] for trial in report.trials}) > 2
    assert report.ok == (tmp_path / "m.engine").exists() == (not fault)
    assert ("the runtime is at fault" if fault else "built and run in TensorRT") in str(report)


def test_no_engine_is_saved_for_a_graph_that_fails(mock, export, tmp_path):
    engine, graph = tmp_path / "m.engine", tmp_path / "m.onnx"
    assert export().ok
    engine.write_bytes(b"old")
    other = Apply(lambda x: (x, x.argmax(1)))
    assert not exportable.verify(other, graph, X, target="tensorrt", engine=engine).ok
    mock("driver")
    report = exportable.verify(Negate(), graph, X, target="tensorrt", engine=engine)
    assert not report.ok and "there is no engine to save" in str(report)
    assert engine.read_bytes() == b"old"
    mock("")
    assert exportable.verify(Negate(), graph, X, target="tensorrt", engine=engine).ok
    assert engine.read_bytes() != b"old"


def test_a_bad_place_for_the_engine_is_refused_at_once(mock, export, tmp_path):
    graph = tmp_path / "m.onnx"
    assert export().ok
    (tmp_path / "soft").symlink_to(graph)
    (tmp_path / "hard").hardlink_to(graph)
    for name in ("m.onnx", "m.onnx.data", "soft", "hard"):
        with pytest.raises(ValueError, match="would overwrite"):
            exportable.verify(Negate(), graph, X, target="tensorrt", engine=tmp_path / name)
    with pytest.raises(ValueError, match="would overwrite"):
        export(engine=tmp_path / "r", keep_refused=tmp_path / "r")
    with pytest.raises(FileNotFoundError):
        export(engine=tmp_path / "missing" / "e")
    with pytest.raises(ValueError, match="only for the target tensorrt"):
        export(engine=tmp_path / "e", target="cuda")


def test_with_no_builder(export, tmp_path, monkeypatch):
    with pytest.raises(ExportError, match="needs NVIDIA's builder"):
        export(engine=tmp_path / "e")
    monkeypatch.setenv("EXPORTABLE_TENSORRT", "yes")
    with pytest.raises(ValueError, match="EXPORTABLE_TENSORRT must be"):
        export()


def test_the_command_saves_the_engine(mock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.py").write_text("import torch\nnet = torch.nn.ReLU()\n")
    words = "export net.py:net --input x=2x3 --exporter tracer --target tensorrt-10.3 --engine"
    assert CliRunner().invoke(app, [*words.split(), "net.py"]).exit_code == 2
    result = CliRunner().invoke(app, [*words.split(), "net.engine"])
    assert result.exit_code == 0, result.output
    assert Path("net.engine").read_bytes().startswith(b"[[2, 3], [2, 3], [2, 3]]")


@pytest.mark.tensorrt
def test_the_mock_has_only_nvidias_names():
    import tensorrt_rtx as trt

    classes = {n: c for n, c in runpy.run_path(MOCK).items() if inspect.isclass(c)}
    del classes["Path"], classes["SimpleNamespace"]
    for name, mocked in classes.items():
        for member in (m for m in [*vars(mocked), *dir(mocked)] if m[0] != "_"):
            if hasattr(int, member):
                continue
            real, ours = getattr(getattr(trt, name), member), getattr(mocked, member)
            for argument in inspect.getfullargspec(ours).args if inspect.isfunction(ours) else ():
                assert f"{argument}: " in real.__doc__, (name, member, argument)


@pytest.mark.tensorrt
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_nvidias_builder_builds_an_engine(export, exporter, tmp_path, dtype):
    import tensorrt_rtx as trt

    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4)).to(dtype)
    x, axes = torch.randn(2, 3, 16, 16).to(dtype), {0: "batch=1..8", 2: "height=8..64"}
    report = export(model, x, axes, dynamo=exporter == "dynamo", engine=tmp_path / "e")
    assert report.ok and report.builder == f"TensorRT-RTX {trt.__version__}", report
    assert report.engine_sizes == {"batch": "1..8", "height": "8..64"}
    assert (tmp_path / "e").stat().st_size > 1000


@pytest.mark.tensorrt
def test_a_refusal_is_traced_to_its_line(export, exporter, monkeypatch):
    class Volume(nn.Module):
        def forward(self, x):
            x = x + 1
            return torch.linalg.det(x)

    monkeypatch.setattr(limits, "check", lambda *_: [])
    report = export(Volume(), torch.randn(2, 4, 4), dynamo=exporter == "dynamo")
    assert not report.ok and finding(report, "refused").location == line(Volume.forward, 2)


@pytest.mark.tensorrt
@pytest.mark.parametrize("function", [torch.nonzero, lambda x: x.scatter_add(1, (x > 0).long(), x)])
def test_what_only_rtx_lacks_is_told_apart(export, function):
    report = export(Apply(function))
    assert report.ok and report.tensorrt == "checked"
    assert "which full TensorRT has" in finding(report, "rtx").message


@pytest.mark.tensorrt
def test_an_engine_that_cannot_run_at_the_end_of_its_range(export):
    report = export(Apply(lambda x: x.sort()[0]), axes={1: "n=1..100000000"})
    assert not report.ok and "can't run at n=100000000" in finding(report, "range").message


@pytest.mark.tensorrt
def test_an_input_that_gives_a_shape(tmp_path, stock):
    model, args = Apply(lambda x, n: x.topk(n)[0]), (X, torch.tensor(2))
    report = exportable.verify(model, stock(model, args), args, target="tensorrt")
    assert report.tensorrt == "built" and len(report.engine_sizes) == 1, report


@pytest.mark.tensorrt
def test_a_refusal_is_not_mistaken_for_a_missing_driver(stock, monkeypatch):
    monkeypatch.setattr(limits, "check", lambda *_: [])
    model = Apply(torch.argmax)
    report = exportable.verify(model, stock(model, (X,)), X, target="tensorrt")
    assert not report.ok and "at least 2 dimensions" in finding(report, "refused").message

"""`export` and `verify`, end to end."""

import importlib.util
import json
import os
from pathlib import Path

import onnx
import onnxruntime
import pytest
import torch

from exportable.cli.checkouts import resolve

NETS = """
    import torch
    from torch import nn

    from .blocks import conv

    class Stereo(nn.Module):
        def __init__(self, args):
            super().__init__()
            print("building")
            self.features = conv(args.width)

        def forward(self, left, right, scale=1):
            disparity = (self.features(left) - self.features(right)) * scale
            return {"tile_size": 4, "disp": disparity, "scales": [disparity[..., ::2, ::2]]}

    class Looping(nn.Module):
        def forward(self, x):
            return sum(row * row for row in x)  # exportable: ignore

    class Unexportable(nn.Module):
        def forward(self, x):
            return torch.linalg.eigvalsh(x)
"""
STEREO = "repo/zoo/nets.py:Stereo -a args.width=2 -i 1x3x8x8 -i 1x3x8x8"
LINEAR = "torch.nn:Linear -a 3 -a 2"


@pytest.fixture(autouse=True)
def _checkout(write):
    write("repo/zoo/nets.py", NETS)
    write("repo/zoo/blocks.py", "import torch\nconv = lambda n: torch.nn.Conv2d(3, n, 3)")


def outputs_of(path, **inputs):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    results = session.run(None, {name: x.numpy() for name, x in inputs.items()})
    return {
        o.name: torch.from_numpy(y) for o, y in zip(session.get_outputs(), results, strict=True)
    }


def test_a_checkout_with_a_lightning_checkpoint(run, exporter):
    conv = resolve("repo/zoo/blocks.py", "conv")(2)
    state = {f"model.features.{key}": value for key, value in conv.state_dict().items()}
    torch.save({"epoch": 1, "state_dict": state, "hyper_parameters": {"lr": 0.1}}, "last.ckpt")
    call = f"{STEREO} -c last.ckpt --forward-arg scale=3 --select-output disp"
    options = f"-d batch,height,width --also-at height=21 --exporter {exporter} --opset 18"
    result = run(f"export {call} {options} --json --report report.json")

    report = json.loads(result.stdout)
    assert report == json.loads(Path("report.json").read_text())
    assert (report["format_version"], report["weights"], report["opset"]) == (2, "checkpoint", 18)
    assert any(trial["sizes"].get("height") == 21 for trial in report["trials"])
    left, right = torch.randn(2, 2, 3, 11, 5)
    expected = {"disp": 3 * (conv(left) - conv(right)).detach()}
    torch.testing.assert_close(outputs_of("Stereo.onnx", left=left, right=right), expected)
    assert "verified" in run(f"verify {call} Stereo.onnx").stdout


def test_outputs_are_named_and_random_weights_are_mentioned(run):
    result = run(f"export {STEREO} --exporter tracer -o a.onnx")
    assert "random" in result.stderr
    assert [value.name for value in onnx.load("a.onnx").graph.output] == ["disp", "scales"]


def test_verify_judges_a_stock_graph_at_its_own_shape(run):
    model = torch.nn.Linear(3, 2)
    torch.save(model.state_dict(), "w.pth")
    torch.onnx.export(model, (torch.ones(5, 3),), "stock.onnx", dynamo=False)
    assert "input=5x3" in run(f"verify {LINEAR} stock.onnx -c w.pth").stderr
    assert "FAILED" in run(f"verify {LINEAR} stock.onnx --seed 5", 1).stdout
    assert "batch" in run(f"verify {LINEAR} stock.onnx -c w.pth -d batch", 1).stdout
    assert "does not fit" in run(f"verify {LINEAR} stock.onnx -i 4x3", 2).stderr


@pytest.mark.parametrize("model", ["Looping -i 3x3 -d batch", "Unexportable -i 3x3"])
def test_a_failure_names_the_line_and_keeps_the_old_file(run, write, exporter, model, capfd):
    old = write("m.onnx", "old")
    result = run(f"export repo/zoo/nets.py:{model} --exporter {exporter} -o m.onnx --json", 1)
    report = json.loads(result.stdout)
    assert not report["ok"]
    assert any(str(finding["file"]).endswith("nets.py") for finding in report["findings"])
    assert old.read_text() == "old"
    assert not capfd.readouterr().out  # It would spoil the JSON.


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("export resnet18", "does not name a model"),
        ("export torchvision:resnet81", "Did you mean resnet18"),
        ("export timm:resnet81x", "timm has no model"),
        ("export monai:swinunetr", "Did you mean SwinUNETR"),
        ("export monai:SwinUNETR", "missing a required argument: 'in_channels'"),
        ("export absent.py:Net", "no such file"),
        (f"export {LINEAR} -i 1x3 -c absent.pt", "no such file"),
        (f"export {LINEAR} -i 1x3 -o absent/m.onnx", "no folder absent"),
        (f"export {LINEAR} -i 1x3 -o repo", "is a folder"),
        (f"export {STEREO} -o repo/zoo/nets.py", "would overwrite"),
        (f"export {LINEAR} -i 1x4", "itself fails on input=1x4"),
        (f"export {LINEAR} -i 1x3 --skip nothing", "no patch is named 'nothing'"),
        (f"export {LINEAR} -i 1x3 --provider abacus", "no provider abacus"),
        (f"export {LINEAR} -i 1x3 --also-at 5", "by axis name"),
        (f"export {LINEAR} -i 1x3 --output-names a,b", "2 names for 1"),
        (f"export {STEREO} --select-output depth", "has only tile_size, disp, scales"),
        (f"verify {LINEAR} absent.onnx", "no such file"),
        (f"verify {LINEAR} repo/zoo/nets.py", "not an ONNX file"),
    ],
)
def test_bad_input_gets_one_message(run, command, cause):
    result = run(command, 2)
    assert cause in result.stderr
    assert result.stderr.count("error: ") == 1
    assert not result.stdout
    assert os.listdir() == ["repo"]


@pytest.mark.parametrize("target", ["cpu", "openvino", "tensorrt"])
def test_targets(run, target):
    if target == "openvino" and not importlib.util.find_spec("openvino"):
        pytest.skip("needs OpenVINO")
    result = run(f"export {LINEAR} -i 1x3 --exporter tracer --target {target} --json")
    assert json.loads(result.stdout)["target"] == target


def test_a_detector_needs_no_wrapper(run):
    sizes = "-a min_size=64 -a max_size=96 -a num_classes=3 -a rpn_post_nms_top_n_test=8 -i 3x64x80"
    model = "torchvision:fasterrcnn_mobilenet_v3_large_fpn"
    run(f"export {model} {sizes} --exporter tracer -o d.onnx")
    assert list(outputs_of("d.onnx", image=torch.rand(3, 50, 70))) == ["boxes", "labels", "scores"]


@pytest.mark.slow
def test_a_detector_with_fixed_outputs_takes_a_batch(run, write):
    write("tiny.py", "import support_detectors as s\nmake = lambda: s.build(s.ssd).detector")
    run("export tiny.py:make -i 3x40x56 --fixed-outputs --nms-candidates 100 -o d.onnx")
    outputs = outputs_of("d.onnx", images=torch.rand(3, 3, 50, 70))
    assert list(outputs) == ["boxes", "scores", "labels", "count", "capped"]
    assert outputs["boxes"].shape == (3, 6, 4)
    assert "batch=2" in run("verify tiny.py:make d.onnx -i 1x3x40x56 --json").stdout


@pytest.mark.network
def test_trained_weights(run):
    timm = pytest.importorskip("timm")
    result = run("export timm:resnet18.a1_in1k --pretrained -d batch --target cpu -o r.onnx --json")
    assert json.loads(result.stdout)["weights"] == "pretrained"
    images = torch.rand(2, 3, 224, 224)
    with torch.no_grad():
        expected = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()(images)
    (got,) = outputs_of("r.onnx", x=images).values()
    torch.testing.assert_close(got, expected, rtol=0, atol=1e-3)


def test_ranges_formulas_and_further_examples(run, write):
    write(
        "net.py",
        """
        import torch

        class Net(torch.nn.Module):
            def forward(self, x, state):
                return torch.nn.functional.avg_pool2d(x, 4) + state
        """,
    )
    model = "net.py:Net -i 1x1x16x8 -i 1x1x4x2"
    more = "--example 2x1x8x8 --example state=2x1x2x2"
    run(f"export {model} -d x:height=8..64/8 -d state:2=height/4 {more} -o n.onnx --strict")
    report = json.loads(run(f"verify {model} n.onnx --strict --json {more}").stdout)
    assert report["claim"] == {"batch": "any", "height": "8..64/8"}
    assert {"height=64", "example 2"} < {trial["label"] for trial in report["trials"]}
    for options, message in [
        ("-d x:height=20..64", "outside height=20..64"),
        ("-d height=9..2", "no size lies in"),
        ("-d x:height -d state:2=height/8", "height/8 is 2 in the example"),
        ("-d state:2=a+b", "no axis is named a"),
        ("--example 1x1x8x8", "one --example for each of x, state"),
        ("-o n.onnx --keep-refused n.onnx", "would overwrite"),
    ]:
        assert message in run(f"export {model} {options}", 2).stderr


def test_what_launched_the_command_is_never_blamed(run):
    result = run(
        "export torch.nn:FractionalMaxPool2d -a 2 -a 3 -i 1x1x8x8 --exporter tracer --json", 1
    )
    (failure,) = (f for f in json.loads(result.stdout)["findings"] if f["code"] == "export-failed")
    assert failure["file"] is None

import json

import onnx


def test_a_float16_graph_is_exported_and_verified_against_the_float32_model(run, write):
    write("nets.py", "import torch\nHead = lambda: torch.nn.Linear(8, 4)")
    options = "--precision float16 --io-precision float16 --exporter tracer -o half.onnx"
    assert "100 % of the multiply-adds" in run(f"export nets.py:Head -i 2x8 {options}").output
    (port,) = onnx.load("half.onnx").graph.input
    assert port.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    report = json.loads(run("verify nets.py:Head half.onnx --json").stdout)
    assert report["precision"] == "float16" and report["precision_cost"]["output"]["cosine"] > 0.999
    assert "needs precision" in run("export nets.py:Head -i 2x8 --io-precision float16", 2).output

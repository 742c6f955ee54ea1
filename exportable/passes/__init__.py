"""Changes to the finished graph, on `onnx_ir`."""

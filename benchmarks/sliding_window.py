"""The sliding-window graph against as many calls of its window's own graph.

python -m benchmarks.sliding_window [dynamo]
"""

import sys
import tempfile
import time
from pathlib import Path

import onnxruntime
import torch
from monai.inferers import SlidingWindowInferer
from monai.networks.nets import SwinUNETR

import exportable

WINDOW = (64, 64, 64)
VOLUMES = {(40, 50, 60): 1, (100, 64, 70): 4, (160, 160, 160): 27}


class Tiled(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = SwinUNETR(1, 3, feature_size=12, depths=(2, 1, 1, 1))
        self.inferer = SlidingWindowInferer(WINDOW, overlap=0.25, mode="gaussian")

    def forward(self, x: torch.Tensor) -> object:
        return self.inferer(x, self.net)


def session(model: torch.nn.Module, dynamic: bool) -> onnxruntime.InferenceSession:
    axes = {"x": {2: "depth", 3: "height", 4: "width"}} if dynamic else None
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder, exportable.patched(model, diagnose=False):
        path, example = Path(folder, "model.onnx"), (torch.randn(1, 1, *WINDOW),)
        dynamo = "dynamo" in sys.argv
        torch.onnx.export(
            model, example, path, input_names=["x"], dynamic_axes=axes, dynamo=dynamo, verbose=False
        )
        return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def seconds(graph: onnxruntime.InferenceSession, shape: tuple[int, ...], calls: int = 1) -> float:
    feed, start = {"x": torch.randn(1, 1, *shape).numpy()}, time.thread_time()
    for _ in range(calls):
        graph.run(None, feed)
    return time.thread_time() - start


def main() -> None:
    model = Tiled().eval()
    whole, window = session(model, True), session(model.net, False)
    for shape, count in VOLUMES.items():
        runs = [(seconds(whole, shape), seconds(window, WINDOW, count)) for _ in range(3)]
        ours, theirs = map(min, zip(*runs, strict=True))
        print(f"{shape}: {count} windows, {ours:.2f} s against {theirs:.2f} s, {ours / theirs:.2f}")


if __name__ == "__main__":
    main()

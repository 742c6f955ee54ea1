"""The model in torch itself, with the methods of `GraphServer`."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import jobs
from benchmarks.processes import memory
from benchmarks.settings import Settings
from exportable.arguments import trees
from exportable.cli.spec import ModelSpec


class TorchServer:
    def __init__(self, spec: ModelSpec, settings: Settings, inputs: Path, compiled: bool) -> None:
        self.spec, self.settings, self.compiled = spec, settings, compiled
        self.inputs = dict(np.load(inputs))
        self.device = torch.device(settings.device)
        self.model: Any = None
        self.args: tuple[Any, ...] = ()
        self.outputs: Any = None
        self.idle = memory("VmRSS")

    def load(self) -> float:
        """Includes the first run, in which torch compiles."""
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cudnn.benchmark = True  # onnxruntime also searches for each convolution
        job = jobs.prepare(self.spec, self.settings.threads)
        for name, x in job.inputs.items():
            x.copy_(torch.from_numpy(self.inputs[name]))
        start = time.perf_counter()
        self.args = trees.mapped(lambda x: x.to(self.device), job.args)
        self.model = job.model.to(self.device)
        if self.compiled:
            self.model = torch.compile(self.model)
        self.run()
        return time.perf_counter() - start

    def run(self) -> float:
        self.outputs = None
        args = trees.mapped(torch.clone, self.args)  # a model may write into its input
        is_half = self.settings.precision == "float16"
        with torch.no_grad(), torch.autocast(self.device.type, torch.float16, is_half):
            finish = torch.get_device_module(self.device).synchronize
            finish()
            start = time.perf_counter()
            self.outputs = self.model(*args)
            finish()
            return time.perf_counter() - start

    def save_outputs(self, path: Path) -> None:
        jobs.save_outputs(path, trees.mapped(torch.Tensor.cpu, self.outputs))

    def peak(self) -> int:
        return memory("VmHWM") - self.idle

"""One graph in onnxruntime, with its inputs and outputs on the device. Never imports torch."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from benchmarks.processes import memory

_FLOATS = {"tensor(float)": np.float32, "tensor(float16)": np.float16}


class GraphServer:
    def __init__(self, graph: Path, inputs: Path, threads: int, device: str, provider: str) -> None:
        self.graph, self.device, self.provider = graph, device, provider
        self.options = onnxruntime.SessionOptions()
        self.options.intra_op_num_threads = threads
        self.options.log_severity_level = 4
        # Threads that kept spinning after a run would slow the next graph's turn.
        self.options.add_session_config_entry("session.force_spinning_stop", "1")
        self.inputs = dict(np.load(inputs))
        self.session: Any = None
        self.binding: Any = None
        self.idle = memory("VmRSS")

    def load(self) -> float:
        self.session = self.binding = None
        options = {}
        if self.device == "cuda":
            onnxruntime.preload_dlls()
            options["use_tf32"] = "0"
        start = time.perf_counter()
        self.session = onnxruntime.InferenceSession(
            self.graph, self.options, [(self.provider, options)], enable_fallback=False
        )
        seconds = time.perf_counter() - start
        if self.session.get_providers()[0] != self.provider:
            raise RuntimeError(f"{self.provider} did not start")
        self.binding = self.session.io_binding()
        for value in self.session.get_inputs():
            x = self.inputs[value.name]
            x = self.inputs[value.name] = x.astype(_FLOATS.get(value.type, x.dtype), copy=False)
            on_device = onnxruntime.OrtValue.ortvalue_from_numpy(x, self.device)
            self.binding.bind_ortvalue_input(value.name, on_device)
        self.binding.synchronize_inputs()
        return seconds

    def run(self) -> float:
        self.binding.clear_binding_outputs()
        for value in self.session.get_outputs():
            self.binding.bind_output(value.name, self.device)
        start = time.perf_counter()
        self.session.run_with_iobinding(self.binding)
        self.binding.synchronize_outputs()
        return time.perf_counter() - start

    def save_outputs(self, path: Path) -> None:
        np.savez(path, *self.binding.copy_outputs_to_cpu())

    def peak(self) -> int:
        return memory("VmHWM") - self.idle

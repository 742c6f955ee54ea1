"""The process that holds NVIDIA's library, which may crash or hang. `builder` starts it.

It runs as a script and imports nothing of ours, so that it starts at once. A request is a pickled
method name of `Worker` with its arguments, and the reply is what that method returns or raises.
"""

import importlib
import os
import pickle
import sys
from typing import Any

import ml_dtypes
import numpy as np

_TYPES = {"FLOAT": np.float32, "HALF": np.float16, "BF16": ml_dtypes.bfloat16}


class Worker:
    def start(self, module: str) -> str:
        """Load the library, and give its version."""
        self._trt = trt = importlib.import_module(module)
        self._is_rtx = module == "tensorrt_rtx"
        log: list[tuple[bool, str]] = []

        class Logger(trt.ILogger):  # type: ignore[name-defined]
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.WARNING):
                    log.append((severity != trt.ILogger.WARNING, message))

        #: What the library has said, and whether each was an error.
        self.log, self._logger = log, Logger()
        trt.init_libnvinfer_plugins(self._logger, "")
        self._builder = trt.Builder(self._logger)
        return str(trt.__version__)

    def parse(self, path: str) -> list[tuple[str, str]]:
        """What the parser refuses: each node's name, and why."""
        trt = self._trt
        # Without this, TensorRT 10 chooses each layer's type itself.
        typed = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        self._network = self._builder.create_network(typed)
        self._parser = parser = trt.OnnxParser(self._network, self._logger)  # it owns the weights
        if parser.parse_from_file(path):
            return []
        errors = map(parser.get_error, range(parser.num_errors))
        return [(e.node_name(), e.desc()) for e in errors] or [("", "the file was not read")]

    def build(
        self, shapes: dict[str, Any], values: dict[str, Any], for_this_gpu: bool
    ) -> list[str] | None:
        """The inputs whose `values` are part of the engine's range. None if there is no engine.

        Both arguments have the least, the usual and the greatest for an input's name.
        """
        trt, builder, network = self._trt, self._builder, self._network
        config, profile = builder.create_builder_config(), builder.create_optimization_profile()
        config.clear_flag(trt.BuilderFlag.TF32)
        if self._is_rtx and for_this_gpu:
            config.num_compute_capabilities = 1
            config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
        shaping = []
        for tensor in map(network.get_input, range(network.num_inputs)):
            if tensor.is_shape_tensor and tensor.name in values:
                profile.set_shape_input(tensor.name, *values[tensor.name])
                shaping.append(tensor.name)
            elif tensor.name in shapes:
                profile.set_shape(tensor.name, *shapes[tensor.name])
        config.add_optimization_profile(profile)
        self._plan = builder.build_serialized_network(network, config)
        return None if self._plan is None else shaping

    def plan(self) -> bytes:
        return bytes(self._plan)

    def load(self, device: str) -> None:
        self._torch, self._device = importlib.import_module("torch"), device
        self._runtime = self._trt.Runtime(self._logger)
        self._engine = _must(self._runtime.deserialize_cuda_engine(self._plan), "load the engine")
        self._context = _must(self._engine.create_execution_context(), "start the engine")

    def run(self, feed: dict[str, np.ndarray], outputs: list[str]) -> list[np.ndarray]:
        trt, torch, engine, context = self._trt, self._torch, self._engine, self._context
        device = self._device
        memory: dict[str, Any] = {}
        shapes: dict[str, tuple[int, ...]] = {}

        def allocate(name: str, size: int) -> int:
            # The address of an empty tensor is 0, which TensorRT takes for a failure.
            memory[name] = torch.empty(max(size, 1), dtype=torch.uint8, device=device)
            return int(memory[name].data_ptr())

        class Allocator(trt.IOutputAllocator):  # type: ignore[name-defined]
            """An output's shape may be known only once the engine has run."""

            def reallocate_output(self, name: str, old: int, size: int, *_: int) -> int:
                return allocate(name, size)

            reallocate_output_async = reallocate_output

            def notify_shape(self, name: str, shape: Any) -> None:
                shapes[name] = tuple(shape)

        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                array = np.array(feed[name], self._type(name), order="C")
                _must(context.set_input_shape(name, array.shape), f"take {name} as {array.shape}")
                if engine.get_tensor_location(name) == trt.TensorLocation.HOST:
                    memory[name], address = array, array.ctypes.data
                else:
                    address = allocate(name, array.nbytes)
                    data = torch.from_numpy(array.reshape(-1).view(np.uint8))
                    memory[name][: array.nbytes] = data
                context.set_tensor_address(name, address)
        self._allocator = Allocator()
        for name in outputs:
            context.set_output_allocator(name, self._allocator)
        _must(context.execute_async_v3(0), "run the engine")  # on torch's own stream
        torch.get_device_module(device).synchronize()
        results = []
        for name in outputs:
            shape = shapes[name] if name in shapes else tuple(context.get_tensor_shape(name))
            data = memory[name].cpu().numpy() if name in memory else np.empty(0, np.uint8)
            results.append(np.ndarray(shape, self._type(name), data).copy())
        return results

    def _type(self, name: str) -> Any:
        kind = self._engine.get_tensor_dtype(name).name
        return _TYPES.get(kind) or np.dtype(kind.lower())


def _must(result: Any, action: str) -> Any:
    if not result:
        raise RuntimeError(f"TensorRT could not {action}")
    return result


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the library prints
    worker = Worker()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        method, arguments = pickle.load(sys.stdin.buffer)
        try:
            result, fault = getattr(worker, method)(*arguments), None
        except Exception as error:
            result, fault = None, f"{type(error).__name__}: {error}"
        log = getattr(worker, "log", [])
        pickle.dump((result, fault, log), replies)
        replies.flush()
        log.clear()


if __name__ == "__main__":
    main()

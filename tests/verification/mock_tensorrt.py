"""A stand-in for the package `tensorrt`, whose engines run in onnxruntime on the host's memory.

`MOCK_TENSORRT` names a way to misbehave. A test checks its public names against NVIDIA's.
"""

import ctypes
import enum
import os
import signal
import time
from pathlib import Path
from types import SimpleNamespace

__version__ = "10.3.0"
_FAULT = os.environ.get("MOCK_TENSORRT", "")
_NO_DRIVER = "Cuda Runtime (cudaError 35: CUDA driver version is insufficient)"
_KINDS = {"tensor(float)": "FLOAT", "tensor(float16)": "HALF", "tensor(int64)": "INT64"}

BuilderFlag = enum.Enum("BuilderFlag", "TF32")
NetworkDefinitionCreationFlag = enum.IntEnum("Flag", {"STRONGLY_TYPED": 1})
TensorIOMode = enum.Enum("TensorIOMode", "INPUT OUTPUT")
TensorLocation = enum.Enum("TensorLocation", "DEVICE HOST")


class ILogger:
    ERROR, WARNING = 1, 2


class IOutputAllocator:
    pass


def init_libnvinfer_plugins(logger, namespace):
    return True


class INetworkDefinition:
    num_inputs = 1

    def get_input(self, index):
        return SimpleNamespace(name="x", is_shape_tensor=False)


class IOptimizationProfile:
    def set_shape(self, input, min, opt, max):
        self._shapes = [min, opt, max]


class IBuilderConfig:
    _tf32 = True

    def clear_flag(self, flag):
        self._tf32 = flag != BuilderFlag.TF32

    def add_optimization_profile(self, profile):
        self._profile = profile


class Builder:
    def __init__(self, logger):
        self._logger = logger
        if _FAULT == "no gpu":
            logger.log(ILogger.ERROR, _NO_DRIVER)
            raise TypeError("factory function returned nullptr")

    def create_network(self, flags):
        assert flags == 2
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        assert not config._tf32
        print("chatter on the standard output", flush=True)
        if _FAULT == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if _FAULT == "hang":
            time.sleep(60)
        if said := {"driver": _NO_DRIVER, "refuse": "/Neg_0 has no runners"}.get(_FAULT):
            return self._logger.log(ILogger.ERROR, said)
        return f"{config._profile._shapes}\n".encode() + network._graph


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse_from_file(self, model):
        self._network._graph = Path(model).read_bytes()
        return True


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, serialized_engine):
        return ICudaEngine(serialized_engine.partition(b"\n")[2])


class ICudaEngine:
    def __init__(self, graph):
        import onnxruntime

        self._session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        ports = (*self._session.get_inputs(), *self._session.get_outputs())
        self._kinds = {port.name: _KINDS[port.type] for port in ports}

    @property
    def num_io_tensors(self):
        return len(self._kinds)

    def get_tensor_name(self, index):
        return list(self._kinds)[index]

    def get_tensor_mode(self, name):
        return TensorIOMode.INPUT if name == "x" else TensorIOMode.OUTPUT

    def get_tensor_location(self, name):
        return TensorLocation.DEVICE

    def get_tensor_dtype(self, name):
        return SimpleNamespace(name=self._kinds[name])

    def create_execution_context(self):
        return IExecutionContext(self._session)


class IExecutionContext:
    def __init__(self, session):
        self._session, self._allocators = session, {}

    def set_input_shape(self, name, shape):
        self._shape = shape
        return True

    def set_tensor_address(self, name, memory):
        self._address = memory

    def set_output_allocator(self, name, output_allocator):
        self._allocators[name] = output_allocator

    def execute_async_v3(self, stream_handle):
        import numpy as np

        pointer = ctypes.cast(self._address, ctypes.POINTER(ctypes.c_float))
        x = np.ctypeslib.as_array(pointer, self._shape) * (1.1 if _FAULT == "wrong" else 1)
        results = self._session.run(list(self._allocators), {"x": x})
        for (name, allocator), y in zip(self._allocators.items(), results, strict=True):
            address = allocator.reallocate_output_async(name, 0, y.nbytes, 256, stream_handle)
            ctypes.memmove(address, y.ctypes.data, y.nbytes)
            allocator.notify_shape(name, y.shape)
        return True

"""What each runtime can do. Code asks for a capability, and never compares a target's name."""

import dataclasses
from typing import Literal


@dataclasses.dataclass(frozen=True)
class Target:
    """Where a graph will run. The defaults describe onnxruntime on any provider."""

    name: str
    #: The library that runs the trials.
    runtime: Literal["onnxruntime", "openvino"] = "onnxruntime"
    #: onnxruntime's providers to try before the CPU's, best first.
    providers: tuple[str, ...] = ()
    #: Whether only onnxruntime's CPU provider runs it, so that forms which help nothing else pay.
    cpu_only: bool = False
    #: Whether it is meant for onnxruntime's CUDA provider, so that trials on the CPU say less.
    gpu_only: bool = False
    #: Whether the graph is compiled to a TensorRT engine. Its limits are then checked, and forms
    #: that hinder that compiler (If, ScatterND, computed pads, InstanceNormalization) are avoided.
    builds_engine: bool = False
    #: The version of TensorRT that the user named. None stands for the newest.
    tensorrt_version: tuple[int, int] | None = None
    #: Whether it computes float64 nodes in float64.
    float64: bool = True
    #: Whether it has the operators of the domain `com.microsoft`.
    microsoft_operators: bool = True
    #: Whether its Resize can antialias.
    antialias: bool = True
    #: Whether its GridSample takes volumes.
    samples_volumes: bool = True
    #: The standard operators that it lacks, or leaves to the CPU, and that have another form.
    lacks: frozenset[str] = frozenset()
    #: Whether attention is written as the one node that onnxruntime's CUDA provider fuses.
    fuses_attention: bool = False

    def has(self, operator: str) -> bool:
        return operator not in self.lacks


#: The CUDA provider has no kernel for these, and TensorRT has none or only some forms.
NOT_ON_A_GPU = frozenset({"AffineGrid", "Col2Im", "DFT", "MaxRoiPool", "STFT"})

TARGETS = {
    target.name: target
    for target in (
        Target("onnxruntime", providers=("CUDAExecutionProvider",)),
        Target("cpu", cpu_only=True),
        Target(
            "cuda",
            providers=("CUDAExecutionProvider",),
            gpu_only=True,
            lacks=NOT_ON_A_GPU,
            fuses_attention=True,
        ),
        Target(
            "openvino",
            runtime="openvino",
            float64=False,
            microsoft_operators=False,
            antialias=False,
        ),
        Target(
            "tensorrt",
            providers=("TensorrtExecutionProvider", "CUDAExecutionProvider"),
            builds_engine=True,
            float64=False,
            microsoft_operators=False,
            antialias=False,
            lacks=NOT_ON_A_GPU,
        ),
    )
}

#: The targets that a list of choices shows.
NAMES = tuple(TARGETS)
TENSORRT_VERSIONS = (*((10, minor) for minor in range(17)), *((11, minor) for minor in range(5)))
for _version in TENSORRT_VERSIONS:
    _name = "tensorrt-{}.{}".format(*_version)
    TARGETS[_name] = dataclasses.replace(
        TARGETS["tensorrt"],
        name=_name,
        tensorrt_version=_version,
        samples_volumes=_version >= (11, 2),
        lacks=TARGETS["tensorrt"].lacks | ({"DeformConv"} if _version < (10, 1) else set()),
    )


def target_named(name: str) -> Target:
    if name not in TARGETS:
        first, *_, last = (other for other in TARGETS if other not in NAMES)
        choices = f"{', '.join(NAMES)}, and {first} to {last}"
        raise ValueError(f"unknown target {name!r}: choose from {choices}")
    return TARGETS[name]

"""Time entering and leaving `patched` on large libraries: `python -m benchmarks.entering`.

It needs transformers, diffusers and segmentation_models_pytorch. Each model is timed in a new
process, so the first block pays for importing exportable, loading its patches and reading source.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from exportable.codemod.files import write_atomically

RESULTS = Path(__file__).with_name("results") / "entering.json"


def _transformers(name: str, **config: Any) -> Callable[[], Any]:
    def build() -> Any:
        import transformers

        return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **config))

    return build


def _diffusers() -> Any:
    import diffusers

    return diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64, 64, 64), cross_attention_dim=32
    )


def _segmentation() -> Any:
    import segmentation_models_pytorch

    return segmentation_models_pytorch.Unet("resnet34", encoder_weights=None)


MODELS: dict[str, Callable[[], Any]] = {
    "transformers bert": _transformers("bert"),
    "transformers swin": _transformers("swin"),
    "transformers llama": _transformers("llama", hidden_size=256, intermediate_size=512),
    "diffusers UNet2DConditionModel": _diffusers,
    "segmentation_models_pytorch Unet": _segmentation,
}


def measure(name: str) -> dict[str, float]:
    """The CPU seconds of the first block in a process, and of a second one."""
    import exportable

    model, seconds = MODELS[name]().eval(), {}
    for which in ("first", "again"):
        start = time.process_time()
        with exportable.patched(model):
            pass
        seconds[which] = round(time.process_time() - start, 2)
    return seconds


def main() -> None:
    if len(sys.argv) > 1:
        print(json.dumps(measure(sys.argv[1])))
        return
    results = {}
    for name in MODELS:
        output = subprocess.check_output([sys.executable, "-m", "benchmarks.entering", name])
        results[name] = json.loads(output.splitlines()[-1])
        print(name, results[name])
    write_atomically(RESULTS, f"{json.dumps(results, indent=2)}\n".encode())


if __name__ == "__main__":
    main()

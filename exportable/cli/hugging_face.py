"""A transformers model from the Hub or a saved folder, with its usual inputs."""

import contextlib
import inspect
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import nn

from exportable.cli.examples import read
from exportable.cli.terminal import UsageError, describe, listing
from exportable.cli.values import IMAGE_SUFFIXES, InputSpec

#: Of two lengths, so that the mask matters.
_TEXTS = ["A small dog ran across the wet field, and then it came home again.", "It is raining."]
_LENGTH = 16
_TARGET_LENGTH = 5
_PICTURE = (640, 480)
_SECONDS = 2
#: Those of `from_pretrained` that say which files to take, for the model and its processors alike.
_WHERE = ("cache_dir", "local_files_only", "revision", "subfolder", "token", "trust_remote_code")
_SOUNDS = ("input_values", "input_features")

#: For each usual input, the size that each axis has. Text, pictures and sound come in batches of
#: their own, as a model such as CLIP compares every text with every picture.
_AXES = {
    "input_ids": {0: "text_batch", 1: "length"},
    "token_type_ids": {0: "text_batch", 1: "length"},
    "decoder_input_ids": {0: "target_batch", 1: "target_length"},
    "pixel_values": {0: "image_batch", -2: "height", -1: "width"},
    "pixel_mask": {0: "image_batch", -2: "height", -1: "width"},
    "input_values": {0: "audio_batch", 1: "samples"},
    "input_features": {0: "audio_batch"},
}


def load(name: str, keywords: Mapping[str, Any]) -> tuple[nn.Module, list[str]]:
    """The model, of the class that it was saved from, and the weights that it lacks."""
    keywords = {"trust_remote_code": False, "dtype": torch.float32, **keywords}
    folder = Path(name).expanduser()
    if folder.is_dir():
        name = str(folder)
        if not Path(folder, keywords.get("subfolder", ""), "config.json").is_file():
            raise UsageError(f"{name} has no config.json: write it with model.save_pretrained")
    elif name.startswith((".", "/", "~")) or folder.exists():
        raise UsageError(f"{name}: no such folder")
    try:
        with _quiet():
            config = transformers.AutoConfig.from_pretrained(name, **_where(keywords))
            model, loaded = _class_of(config).from_pretrained(
                name, output_loading_info=True, **keywords
            )
    except Exception as error:
        hint = ""
        if "trust_remote_code" in str(error):
            hint = "\nIf you trust that code, add --arg trust_remote_code=true"
        raise UsageError(f"cannot load {name}: {describe(error)}{hint}") from error
    return model, sorted(loaded["missing_keys"])


def _class_of(config: Any) -> Any:
    saved = next(iter(config.architectures or ()), "")
    for auto, own in getattr(config, "auto_map", {}).items():
        if saved and str(own).endswith(f".{saved}") and not hasattr(transformers, saved):
            return getattr(transformers, auto)
    return getattr(transformers, saved, transformers.AutoModel)


def _where(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {"trust_remote_code": False} | {key: keywords[key] for key in _WHERE if key in keywords}


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    logging = transformers.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def constants(model: Any) -> dict[str, Any]:
    """Keyword arguments that leave only tensors in the output."""
    takes_cache = "use_cache" in inspect.signature(model.forward).parameters
    return {"use_cache": False} if takes_cache else {}


class Inputs:
    """What the model's tokenizer and processors make of a sample. Without them, its config says."""

    def __init__(self, model: Any, keywords: Mapping[str, Any]) -> None:
        self._model, self._config, self._where = model, model.config, _where(keywords)

    def example(self, only: Collection[str], constants: Collection[str]) -> list[InputSpec]:
        """The usual inputs that are no `constants`. If some are in `only`, just those."""
        parameters = inspect.signature(self._model.forward).parameters
        kinds = [kind for kind in ("input_ids", "pixel_values", *_SOUNDS) if kind in parameters]
        if is_translator := self._config.is_encoder_decoder and "decoder_input_ids" in parameters:
            kinds = [self._model.main_input_name]
        batch = 1 if kinds == ["pixel_values"] and not is_translator else len(_TEXTS)
        inputs: dict[str, Any] = {}
        with _quiet():
            for kind in kinds:
                if kind == "input_ids":
                    inputs |= self._text()
                elif kind == "pixel_values":
                    inputs |= self._pictures(batch)
                elif kind in _SOUNDS:
                    inputs = {**self._sounds(kind, batch), **inputs}
        if inputs and is_translator:
            inputs["decoder_input_ids"] = self._ids(_TARGET_LENGTH, is_decoded=True)
        names = [n for n in parameters if torch.is_tensor(inputs.get(n)) and n not in constants]
        if not names:
            raise UsageError(
                f"{type(self._model).__name__} has no usual inputs that we know: give --input for"
                f" those of {listing(parameters)} that it needs"
            )
        return [InputSpec(n, value=inputs[n]) for n in [n for n in names if n in only] or names]

    def processed(self, given: InputSpec) -> InputSpec:
        """A picture's file as the image processor resizes and normalises it."""
        if given.file is None or given.file.suffix.lower() not in IMAGE_SUFFIXES:
            return given
        with _quiet():
            processor = self._saved("AutoImageProcessor")
        if processor is None or given.name not in (None, "pixel_values"):
            return given
        pixels = (read(given.file)[0].permute(1, 2, 0) * 255).round().byte().numpy()
        made = processor(images=[Image.fromarray(pixels)], return_tensors="pt")
        return InputSpec("pixel_values", value=made["pixel_values"])

    def _saved(self, kind: str) -> Any:
        """That processor, or None: the model's `save_pretrained` does not write any."""
        try:
            return getattr(transformers, kind).from_pretrained(
                self._model.name_or_path, **self._where
            )
        except Exception:
            return None

    def _ids(self, length: int, is_decoded: bool = False) -> torch.Tensor:
        count = self._config.get_text_config(decoder=is_decoded or None).vocab_size
        return torch.randint(min(4, count - 1), count, (len(_TEXTS), length))

    def _text(self) -> dict[str, Any]:
        tokenizer, config = self._saved("AutoTokenizer"), self._config.get_text_config()
        longest = max(getattr(config, "max_position_embeddings", None) or 0, 0) or 4 * _LENGTH
        if tokenizer is None or len(tokenizer) <= 2 * len(tokenizer.all_special_ids):
            ids = self._ids(min(_LENGTH, longest // 2))
            mask = torch.ones_like(ids)
            mask[1, ids.shape[1] // 2 :] = 0
            return {"input_ids": ids, "attention_mask": mask}
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        options = {"padding": True, "truncation": True, "max_length": min(longest - 2, 64)}
        return dict(tokenizer(_TEXTS, return_tensors="pt", **options))

    def _pictures(self, batch: int) -> dict[str, Any]:
        config = self._config
        config = getattr(config, "vision_config", getattr(config, "encoder", config))
        frames = getattr(config, "num_frames", None)
        channels = getattr(config, "num_channels", 3)
        if not frames and channels == 3 and (processor := self._saved("AutoImageProcessor")):
            blots = torch.randint(256, (batch, 12, 16, 3), dtype=torch.uint8).numpy()
            images = [Image.fromarray(x).resize(_PICTURE) for x in blots]
            return dict(processor(images=images, return_tensors="pt"))
        size = getattr(config, "image_size", None) or 224
        size = (size, size) if isinstance(size, int) else size
        clip = [frames] if frames else []
        return {"pixel_values": torch.randn(batch, *clip, channels, *size)}

    def _sounds(self, kind: str, batch: int) -> dict[str, Any]:
        extractor = self._saved("AutoFeatureExtractor")
        rate = getattr(extractor, "sampling_rate", 16000)
        waves = torch.randn(batch, _SECONDS * rate) / 10
        if extractor is not None:
            return dict(extractor(list(np.asarray(waves)), sampling_rate=rate, return_tensors="pt"))
        if kind == "input_features" and hasattr(self._config, "max_source_positions"):
            shape = self._config.num_mel_bins, 2 * self._config.max_source_positions
            return {kind: torch.randn(batch, *shape)}
        return {kind: waves} if kind == "input_values" else {}


def usual_axes(inputs: Mapping[str, torch.Tensor]) -> dict[str, dict[int, str]]:
    """The axes that may be dynamic, if the model takes other sizes there."""
    axes = {
        name: {axis % x.ndim: size for axis, size in _AXES[name].items()}
        for name, x in inputs.items()
        if name in _AXES and x.ndim >= len(_AXES[name]) + (name == "pixel_values")
    }
    if "input_features" in axes and inputs["input_features"].ndim > 1:
        # Models differ in which axis is time. It is the longer one.
        axes["input_features"][int(np.argmax(inputs["input_features"].shape[1:])) + 1] = "frames"
    for owner in ("input_ids", *_SOUNDS, "decoder_input_ids"):
        mask = "decoder_" * owner.startswith("decoder_") + "attention_mask"
        if owner in axes and mask in inputs and inputs[mask].ndim == 2:
            (_, batch), (axis, length) = axes[owner].items()
            if inputs[owner].shape[axis] == inputs[mask].shape[1]:
                axes.setdefault(mask, {0: batch, 1: length})
    if "decoder_input_ids" in axes:  # Whisper runs with two batch sizes, but mixes up their rows.
        axes = {name: own | {0: "batch"} for name, own in axes.items()}
    return axes

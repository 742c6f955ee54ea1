"""`hf:` and saved folders, with the model's usual inputs and axes."""

import json
from pathlib import Path

import PIL.Image
import pytest
import torch

from exportable.cli.loading import load
from exportable.cli.spec import ModelSpec
from exportable.cli.terminal import UsageError

transformers = pytest.importorskip("transformers")

SMALL = {
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
TEXT = {0: "batch", 1: "length"}


def saved(kind, config, **options):
    model = getattr(transformers, kind)
    model = model(model.config_class(**config)).eval()
    model.save_pretrained("saved", **options)
    return model


def test_a_sharded_folder_exports_and_verifies_with_no_option(run):
    model = saved("BertForSequenceClassification", SMALL | {"vocab_size": 40}, max_shard_size="2KB")
    assert Path("saved/model.safetensors.index.json").is_file()
    job = load(ModelSpec("saved"))
    assert job.dynamic_axes == {"input_ids": TEXT, "attention_mask": TEXT}
    assert not job.inputs["attention_mask"].all()
    torch.testing.assert_close(job.run().logits, model(**job.inputs).logits)

    report = json.loads(run("export saved --exporter tracer --json").stdout)
    assert report["outputs"] == {"logits": ["batch", 2]}
    run("verify hf:saved saved.onnx")
    assert "would overwrite" in run("export saved -o saved/config.json", 2).stderr


def test_only_axes_that_the_model_lets_vary_are_dynamic():
    saved("ViTModel", SMALL | {"image_size": 32, "patch_size": 8})
    assert load(ModelSpec("hf:saved")).dynamic_axes == {"pixel_values": {0: "batch"}}
    job = load(ModelSpec("hf:saved", forward_arguments=["interpolate_pos_encoding=true"]))
    assert job.dynamic_axes == {"pixel_values": {0: "batch", 2: "height", 3: "width"}}
    assert not load(ModelSpec("hf:saved", dynamic=["none"])).dynamic_axes


def test_the_image_processor_makes_the_example():
    saved("ViTModel", SMALL | {"image_size": 32, "patch_size": 8})
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained("saved")
    PIL.Image.new("RGB", (50, 70)).save("black.png")
    pixels = load(ModelSpec("hf:saved", inputs=["black.png"])).inputs["pixel_values"]
    torch.testing.assert_close(pixels, -torch.ones(1, 3, 32, 32))


def test_a_translator_gets_two_lengths_and_one_batch():
    config = {"vocab_size": 40, "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1}
    saved("T5ForConditionalGeneration", config)
    assert load(ModelSpec("hf:saved")).dynamic_axes == {
        "input_ids": TEXT,
        "attention_mask": TEXT,
        "decoder_input_ids": {0: "batch", 1: "target_length"},
    }


def test_sound_of_a_fixed_length_shares_its_batch_with_the_text():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    config = {f"{side}coder_{key}": n for side in ("en", "de") for key, n in sizes.items()}
    saved("WhisperModel", config | {"d_model": 8, "max_source_positions": 50})
    assert load(ModelSpec("hf:saved")).dynamic_axes == {
        "input_features": {0: "batch"},
        "decoder_input_ids": {0: "batch", 1: "target_length"},
    }


def test_a_folder_that_holds_no_model_or_its_own_code(write):
    Path("saved").mkdir()
    with pytest.raises(UsageError, match=r"no config\.json"):
        load(ModelSpec("hf:saved"))
    with pytest.raises(UsageError, match="no such folder"):
        load(ModelSpec("hf:./absent"))
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    write("saved/config.json", json.dumps(config))
    write("saved/own.py", "open('ran', 'w')")
    with pytest.raises(UsageError, match="--arg trust_remote_code=true"):
        load(ModelSpec("hf:saved"))
    assert not Path("ran").exists()


@pytest.mark.network
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "facebook/detr-resnet-50"])
def test_trained_models_verify_at_any_image_size(run, name):
    report = json.loads(run(f"export hf:{name} --json").stdout)
    assert report["inputs"]["pixel_values"] == ["batch", 3, "height", "width"]
    assert len({t["sizes"]["height"] for t in report["trials"] if t["status"] == "ok"}) > 2

import argparse
import json
import types
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from torch import nn

from exportable.cli.checkpoints import load_checkpoint
from exportable.cli.terminal import UsageError

FILE = Path("weights.pt")


def network(width=4):
    return nn.Sequential(nn.Linear(3, width), nn.BatchNorm1d(width), nn.Linear(width, 2))


def prefixed(state, prefix):
    return {prefix + key: value for key, value in state.items()}


def assert_loads(state, model=None, path=FILE, key=None, trust=False):
    model = model or network()
    told = load_checkpoint(model, path, key, trust)
    torch.testing.assert_close(list(model.state_dict().values()), list(state.values()))
    return told


def refusal(model=None, key=None):
    with pytest.raises(UsageError) as caught:
        load_checkpoint(model or network(), FILE, key, False)
    return str(caught.value)


@pytest.mark.parametrize("prefix", ["", "module.", "model.", "_orig_mod.", "net._orig_mod.module."])
@pytest.mark.parametrize("home", [None, "state_dict", "model", "params", "whatever"])
def test_nesting_and_prefixes(home, prefix):
    state = network().state_dict()
    saved = prefixed(state, prefix)
    others = {"epoch": 3, "best": torch.ones(()), "optimizer": {"state": {0: {"m": torch.ones(1)}}}}
    torch.save({**others, home: saved} if home else saved, FILE)
    assert_loads(state)


def test_a_prefix_that_the_model_has_is_kept_or_added():
    state = network().state_dict()
    for prefix in ("model.", "module.model.", ""):
        torch.save(prefixed(state, prefix), FILE)
        assert_loads(state, nn.ModuleDict({"model": network()}))


def test_one_compiled_part():
    state = network().state_dict()
    torch.save({key.replace("2.", "2._orig_mod."): value for key, value in state.items()}, FILE)
    assert_loads(state)


def test_saved_on_cuda(monkeypatch):
    state = network().state_dict()
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:3")
        torch.save(state, FILE)
    assert b"cuda:3" in FILE.read_bytes()
    assert_loads(state)


def test_safetensors_with_tied_weights():
    def tied():
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
        model[1].weight = model[0].weight
        return model

    model = tied()
    safetensors.torch.save_model(model, "w.safetensors")
    assert_loads(model.state_dict(), tied(), Path("w.safetensors"))


def test_a_model_that_insists_on_layer_versions():
    state = torchvision.models.mnasnet0_5().state_dict()
    torch.save(prefixed(state, "module."), FILE)
    assert_loads(state, torchvision.models.mnasnet0_5())


def test_several_sets_of_weights():
    plain, averaged = network().state_dict(), network().state_dict()
    torch.save({"params_ema": averaged, "params": plain}, FILE)
    assert "also holds params_ema" in assert_loads(plain)
    assert_loads(averaged, key="params_ema")
    assert "only params_ema, params" in refusal(key="ema")


def test_extra_keys_are_an_error_with_a_way_out():
    state = network().state_dict()
    torch.save({"state_dict": prefixed(state, "model.") | {"loss.weight": torch.ones(2)}}, FILE)
    assert "1 not in the model: loss.weight" in refusal()
    assert refusal().endswith("--checkpoint-key state_dict.model")
    assert_loads(state, key="state_dict.model")


def test_every_kind_of_mismatch_is_listed():
    state = network(5).state_dict()
    state["head.bias"] = state.pop("2.bias")
    torch.save(prefixed(state, "module."), FILE)
    message = refusal()
    assert "1 missing from the file: 2.bias" in message
    assert "1 not in the model: module.head.bias" in message
    assert "0.weight is [5, 3] in the file, [4, 3] in the model" in message


@pytest.mark.parametrize("as_zip", [True, False])
def test_other_objects_need_trust(as_zip):
    state = network().state_dict()
    content = {"state_dict": state, "hyper_parameters": types.SimpleNamespace(lr=1)}
    torch.save(content, FILE, _use_new_zipfile_serialization=as_zip)
    assert "types.SimpleNamespace" in refusal()
    assert "--trust-checkpoint" in refusal()
    assert_loads(state, trust=True)


@pytest.mark.parametrize("as_zip", [True, False])
def test_what_training_scripts_save_needs_no_trust(as_zip):
    state = network().state_dict()
    arguments = argparse.Namespace(lr=1, data=Path("images"))
    metrics = [np.float64(0.5), np.float32(1), np.int64(3), np.bool_(True), np.arange(3.0)]
    content = {"state_dict": state, "args": arguments, "metric": metrics}
    torch.save(content, FILE, _use_new_zipfile_serialization=as_zip)
    assert_loads(state)


def test_an_array_of_objects_still_needs_trust():
    torch.save({"state_dict": network().state_dict(), "a": np.array([{}, 1], dtype=object)}, FILE)
    assert "--trust-checkpoint" in refusal()


@pytest.mark.parametrize("home", ["optimized_model", "net_optim", "optimal"])
def test_a_key_may_look_like_an_optimisers(home):
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(4, 3)).sum().backward()
    optimizer.step()
    torch.save({"solver": optimizer.state_dict(), home: model.state_dict()}, FILE)
    assert f"under {home!r}" in assert_loads(model.state_dict())


@pytest.fixture
def sharded(write):
    state = network().state_dict()
    files = {key: f"model-0000{1 + key.startswith('2')}-of-00002.safetensors" for key in state}
    write("saved/model.safetensors.index.json", json.dumps({"weight_map": files}))
    for file in set(files.values()):
        own = {key: x for key, x in state.items() if files[key] == file}
        safetensors.torch.save_file(own, f"saved/{file}")
    return state


@pytest.mark.parametrize(
    "name", ["", "model.safetensors.index.json", "model-00002-of-00002.safetensors"]
)
def test_shards_by_their_folder_their_index_or_one_of_them(sharded, name):
    assert_loads(sharded, path=Path("saved", name))


def test_an_index_with_a_byte_order_mark(sharded):
    index = Path("saved/model.safetensors.index.json")
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes())
    assert_loads(sharded, path=index)


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ('{"weight_map": {"a": "lost.safetensors"}}', "not beside it: lost.safetensors"),
        ('{"weight_map": {"a": "../other.safetensors"}}', "outside its folder"),
        ('{"architectures": []}', "no weight_map"),
        ('{"weight_map": ', "cannot read the index"),
    ],
)
def test_bad_indexes(write, index, cause):
    with pytest.raises(UsageError, match=cause):
        load_checkpoint(network(), write("index.json", index), None, False)


def test_a_whole_pickled_model():
    model = network()
    torch.save(model, FILE)
    assert "Sequential" in refusal()
    assert_loads(model.state_dict(), trust=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04 and no more", "cut short"),
        (b"not weights at all", "weights.pt"),
    ],
)
def test_files_that_are_not_weights(content, cause):
    FILE.write_bytes(content)
    assert cause in refusal()


def test_archives_without_weights():
    torch.save({"epoch": 3}, FILE)
    assert "no weights, only the keys epoch" in refusal()
    with zipfile.ZipFile(FILE, "w") as archive:
        archive.writestr("model/constants.pkl", "")
    assert "TorchScript" in refusal()

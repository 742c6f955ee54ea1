"""A graph takes the place of an older one."""

import shutil
import stat

import onnx
import pytest
import torch

import exportable


@pytest.fixture
def export(tmp_path):
    def export(name, outputs, **options):
        model, path = torch.nn.Linear(3, outputs), tmp_path / name
        assert exportable.export(model, torch.randn(2, 3), path, dynamo=False, **options)
        return path

    return export


def outputs_of(path):
    return len(onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0]))


@pytest.mark.parametrize("external_data", [False, True])
def test_a_link_and_a_mode_stay(tmp_path, export, external_data):
    real, link = export("v1.onnx", 200), tmp_path / "latest.onnx"
    real.chmod(0o600)
    link.symlink_to(real.name)
    export(link.name, 300, external_data=external_data)
    assert link.is_symlink()
    assert outputs_of(link) == outputs_of(real) == 300
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


def test_a_link_to_another_folder_loads_by_both_names(tmp_path, export):
    (tmp_path / "store").mkdir()
    real, link = export("store/v1.onnx", 200), tmp_path / "latest.onnx"
    link.symlink_to(real)
    export(link.name, 300, external_data=True)
    assert outputs_of(link) == outputs_of(real) == 300


def test_old_data_goes_unless_a_copy_needs_it(tmp_path, export):
    export("a.onnx", 200, external_data=True)
    export("a.onnx", 300)
    assert [file.name for file in tmp_path.iterdir()] == ["a.onnx"]
    backup = shutil.copy(export("a.onnx", 200, external_data=True), tmp_path / "backup.onnx")
    export("a.onnx", 300)
    assert outputs_of(backup) == 200

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = {
        file.parent for top in ("exportable", "patches") for file in (ROOT / top).rglob("*.py")
    }
    names = {".".join(folder.relative_to(ROOT).parts) for folder in folders}
    assert set(listed) == {n if n.startswith("exportable") else f"exportable.{n}" for n in names}


@pytest.mark.packaging
def test_a_wheel_exports_mvit_from_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT, source, symlinks=True, ignore=shutil.ignore_patterns(".*", "build"))
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source]
    subprocess.run(pip, check=True)
    shutil.rmtree(source)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    assert str(site) in run("-c", "import exportable.patches as p; print(p.__file__)")
    model = ["torchvision:mvit_v2_s", "--input", "1x3x16x224x224", "-o", "mvit.onnx"]
    assert "torchvision.mvit" in run("-m", "exportable", "export", *model)
    assert (tmp_path / "mvit.onnx").stat().st_size > 100e6

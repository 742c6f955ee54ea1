import json
import sys

import pytest
from typer.testing import CliRunner

from benchmarks.waiting import tables
from benchmarks.waiting.__main__ import app

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def page(**rows):
    saved = {name: {"machine": {"cpu": "A CPU"}, "rows": rows[name]} for name in rows}
    return "\n".join(tables.sections(saved))


def verified(seconds):
    return {"status": "verified", "seconds": seconds}


def test_only_two_verified_files_count_toward_the_mean():
    text = page(
        waiting_export=[
            {"model": "a", "ours": verified(2), "earlier": verified(4), "stock": {"seconds": 20}},
            {"model": "b", "ours": verified(1), "earlier": verified(8)},
            {"model": "c", "ours": verified(1), "earlier": {"status": "refused", "seconds": 90}},
            {"model": "d", "ours": {"status": "raised TypeError"}, "earlier": verified(3)},
        ]
    )
    assert "the 2 that both verify is **4.00x**" in text
    assert "| c | 90.0 s, refused | 1.00 s |" in text
    assert "| d | 3.00 s | raised TypeError |" in text
    assert "takes 20.0 s, which is **10.00x** as long" in text


def test_the_tables_of_patched_and_verify():
    sides = {"stock": {"first": 1, "seconds": 2}, "patched": {"first": 1.5, "seconds": 3}}
    times = {"eager": 3, "graph": 1, "trials": 4, "with_flips": 2} | verified(40)
    text = page(
        waiting_patched=[{"model": "a", "exporter": "tracer", "sizes": "static"} | sides],
        waiting_verify=[{"size": "8x8", "seed": 0} | times],
    )
    assert "| a | 2.0 s, 3.0 s |" in text and "0.5 to 0.5 s more" in text
    assert "| 40.0 s | 10.00x | 2 of 4 |" in text


@pytest.mark.slow
def test_an_export_is_measured_and_saved(tmp_path):
    result = CliRunner().invoke(app, ["export", "vit_batch", "--results", str(tmp_path)])
    assert result.exit_code == 0, result.output
    (row,) = json.loads((tmp_path / "waiting_export.json").read_text())["rows"]
    assert row["ours"]["status"] == "verified" and row["ours"]["seconds"] > 0


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["vgg"], "no model is named vgg"), (["--earlier", "."], "no release")]
)
def test_bad_arguments_are_named(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(app, ["export", *arguments, "--results", str(tmp_path)])
    assert result.exit_code == 2 and cause in result.output
    assert not list(tmp_path.iterdir())

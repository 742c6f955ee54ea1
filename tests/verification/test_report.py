"""The report as text and as JSON."""

import hashlib
import json
from pathlib import Path

import pytest
import torch

import exportable
from exportable import Report
from support import IMAGE, Apply


@pytest.fixture
def report(stock):
    """Wrong by 10 % at every width but the example's."""
    model, x = Apply(lambda x: x * (1 if x.shape[3] == 12 else 1 / 1.1)), torch.randn(2, 1, 8, 12)
    return exportable.verify(model, stock(model, (x,), IMAGE), (x,), tolerance=0.002)


def test_the_json_says_what_was_run_and_holds_errors_as_numbers(report):
    data = json.loads(report.to_json())
    assert data["ok"] is report.ok is False
    assert (data["exporter"], data["tolerance"], data["seed"]) == ("tracer", 0.002, 0)
    assert data["sha256"] == hashlib.sha256(Path(report.path).read_bytes()).hexdigest()
    assert torch.__version__.startswith(data["versions"]["torch"].partition("+")[0])
    for trial in data["trials"]:
        assert trial["error"] == pytest.approx(0.1 * (trial["status"] == "wrong"), abs=0.001)
    assert Report.from_json(report.to_json()) == report


def test_trials_are_folded_and_the_headline_states_the_claim(report):
    report.claim = {"batch": "any", "width": "224..1024/14"}
    headline, *lines = str(report).splitlines()
    assert headline.endswith(" for any batch, width=224..1024/14")
    assert len(report.trials) > 15
    assert lines[0].startswith("  ok at the example; 5 other sets of values; batch=1, ")
    assert lines[1].startswith("  wrong at width=") and "error 0.1 (tolerance 0.002)" in lines[1]
    assert lines[3].startswith("  wrong also at width=")
    assert lines[4].startswith("error: ")


def test_a_failed_assert_says_why(report):
    with pytest.raises(AssertionError, match=r"FAILED .* wrong at width=1: error 0.1 .*py:\d+"):
        assert report.ok


@pytest.mark.parametrize("version", [1, 2])
def test_stored_reports_open_whole(version):
    """Never regenerate these files: add another for a new format."""
    text = Path(__file__).with_name(f"report_v{version}.json").read_text()
    stored, opened = json.loads(text), Report.from_json(text).to_dict()
    for trial, again in zip(stored.pop("trials"), opened["trials"], strict=True):
        assert trial.items() <= again.items()
    assert (stored | {"format_version": 2}).items() <= opened.items()


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data["trials"][2].update(status="Wrong"),
        lambda data: data["findings"][0].update(severity="fatal"),
        lambda data: data["trials"][0].pop("status"),
        lambda data: data["trials"][0].update(sizes=[2, 8]),
        lambda data: data.update(ok=True),
        lambda data: data.update(trials=data["trials"][:1], findings=[]),
        lambda data: data.update(trials=None),
        lambda data: data.update(nodes="many"),
        lambda data: data.pop("findings"),
    ],
)
def test_a_damaged_report_is_refused(damage):
    data = json.loads(Path(__file__).with_name("report_v1.json").read_text())
    damage(data)
    with pytest.raises(ValueError, match="damaged"):
        Report.from_json(json.dumps(data))

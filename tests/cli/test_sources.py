"""`check`, `fix`, `list` and `explain`, end to end."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from exportable.codemod import RULES
from exportable.codemod import run as run_rules

MODEL = """\
from torch import nn


class Net(nn.Module):
    def forward(self, x):
        return x.reshape(len(x), -1)  # caf\xe9
"""
FAULT = "len(x)"
(CODE,) = (finding.code for finding in run_rules({Path("a.py"): MODEL})[0].findings)
ON_REQUEST = next(code for code, rule in RULES.items() if rule.on_request)


def findings(result):
    return [(item["file"], item["line"]) for item in json.loads(result.stdout)["findings"]]


def test_a_finding_has_a_place_and_a_frame(run, write):
    write("net.py", MODEL.replace("    ", "\t"))
    result = run("check", 1)
    headline, _, line, marks, *_ = result.stdout.splitlines()
    assert headline.startswith(f"net.py:6:20: {CODE} ")
    assert line[marks.index("^") : marks.rindex("^") + 1] == FAULT
    assert "1 finding in 1 file" in result.stderr
    assert run("check --format concise", 1).stdout == f"{headline}\n"


def test_github_annotations(run, write):
    write("a,b.py", MODEL)
    (line,) = run("check --format github", 1).stdout.splitlines()
    assert line.startswith(
        f"::error title=exportable ({CODE}),file=a%2Cb.py,line=6,endLine=6,col=26"
    )


FORMS = {
    "plain": MODEL.encode(),
    "windows": MODEL.replace("\n", "\r\n").encode("utf-8-sig"),
    "latin, no last newline": f"# coding: latin-1\n{MODEL}".rstrip().encode("latin-1"),
}


@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_fix_changes_only_the_fault_and_only_once(run, write, data):
    path = write("net.py", data)
    report = json.loads(run("fix --json").stdout)
    assert (report["format_version"], report["changed"], len(report["fixed"])) == (1, ["net.py"], 1)
    before, after = data.split(FAULT.encode())
    fixed = path.read_bytes()
    assert fixed != data and fixed.startswith(before) and fixed.endswith(after)
    stamp = path.stat().st_mtime_ns
    assert not run("fix").stdout
    assert path.stat().st_mtime_ns == stamp


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
@pytest.mark.parametrize("data", FORMS.values(), ids=FORMS)
def test_the_diff_applies_to_give_what_fix_writes(run, write, data):
    path = write("my nets/net.py", data)
    patch = run("fix --diff", 1).stdout_bytes
    assert path.read_bytes() == data
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "-c", "core.autocrlf=false", "apply"], input=patch, check=True)
    patched = path.read_bytes()
    path.write_bytes(data)
    run("fix")
    assert path.read_bytes() == patched != data


def test_files_that_cannot_be_handled_are_named_and_the_rest_go_on(run, write):
    write("repo/good.py", MODEL)
    write("repo/old.py", "print 'forward'")
    write("repo/locked.py", MODEL).chmod(0o444)
    outside = write("outside.py", MODEL)
    os.symlink("../outside.py", "repo/link.py")
    os.symlink("absent.py", "repo/broken.py")
    report = json.loads(run("fix repo --json", 1).stdout)
    assert report["changed"] == ["repo/good.py"]
    skipped = [Path(item["file"]).stem for item in report["skipped"]]
    assert skipped == ["broken", "link", "locked", "old"]
    assert FAULT in outside.read_text("utf-8")
    run("fix repo/link.py")
    assert FAULT not in outside.read_text("utf-8")


def test_a_named_helper_is_judged_by_its_callers_elsewhere(run, write):
    write(".git/HEAD")
    write("tools/flat.py", "def flatten(x):\n    return x.reshape(len(x), -1)\n")
    run("check tools/flat.py")
    caller = "from tools.flat import flatten\n" + MODEL.replace("x.reshape", "flatten(x).reshape")
    net = write("net.py", caller)
    assert findings(run("check tools/flat.py --json", 1)) == [("tools/flat.py", 2)]
    run("fix tools/flat.py")
    assert net.read_text("utf-8") == caller


def test_settings_and_the_options_that_override_them(run, write):
    for name in ("a.py", "legacy/b.py", "own/c.py"):
        write(name, MODEL)
    write("pyproject.toml", f'[tool.exportable]\nper-file-ignores = {{ legacy = ["{CODE}"] }}')
    write("own/pyproject.toml", f'[tool.exportable]\nignore = ["{RULES[CODE].name}"]')
    assert findings(run("check --json", 1)) == [("a.py", 6)]
    assert findings(run(f"check --json --select {CODE}", 1)) == [("a.py", 6), ("own/c.py", 6)]
    run(f"check --ignore {CODE}")
    run(f"check --select {ON_REQUEST}")
    run("check --exclude a.py")
    write("pyproject.toml", '[tool.exportable]\nselect = ["NOPE"]')
    assert "pyproject.toml: there is no rule 'NOPE'" in run("check", 2).stderr


def test_unsafe_fixes_wait_to_be_asked_for(run, write):
    source = MODEL.replace("x.reshape(len(x), -1)", "x + torch.zeros(3).cuda()")
    path = write("net.py", f"import torch\n{source}")
    assert "--unsafe" in run("fix", 1).stderr
    write("pyproject.toml", "[tool.exportable]\nunsafe = true")
    run("fix --no-unsafe", 1)
    run("fix")
    assert ".cuda()" not in path.read_text("utf-8")


@pytest.mark.parametrize(
    "command", ["check absent", "fix --select NOPE", "fix --diff --format github", "explain NOPE"]
)
def test_bad_usage(run, command):
    assert run(command, 2).stderr.startswith("error: ")


def test_everything_listed_can_be_explained(run):
    listed = json.loads(run("list --json").stdout) | json.loads(run("list findings --json").stdout)
    assert [rule["code"] for rule in listed["rules"]] == sorted(RULES)
    assert len(run("list rules").stdout.splitlines()) == len(RULES)
    for kind, key, text in (
        ("rules", "name", "summary"),
        ("patches", "name", "details"),
        ("findings", "code", "explanation"),
    ):
        for entry in (listed[kind][0], listed[kind][-1]):
            assert entry[text].strip() in run(["explain", entry[key]]).stdout
    assert RULES[CODE].after in run(f"explain {CODE.lower()}").stdout


def test_neither_torch_nor_the_users_code_is_imported(write):
    write("net.py", f"raise SystemExit(9)\n{MODEL}")
    script = f"""if True:
        import sys
        from exportable.cli.app import app
        lines = ["--help", "export --help", "list rules", "explain {CODE}", "check", "fix"]
        statuses = [app(line.split(), standalone_mode=False) or 0 for line in lines]
        assert statuses == [0, 0, 0, 0, 1, 0], statuses
        assert not {{"torch", "net"}} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_check_does_not_import_libcst(write):
    """Though it works out each fix, to say whether there is one."""
    from_rules = (rule.before for rule in RULES.values() if not rule.on_request)
    head = "import math, torch, numpy as np, torch.nn.functional as F\nclass N(torch.nn.Module):\n"
    for number, body in enumerate(from_rules):
        write(f"n{number}.py", f"{head}  def forward(self, x):\n{textwrap.indent(body, '    ')}")
    script = """if True:
        import sys
        from exportable.cli.app import app
        app(["check", "--format", "concise"], standalone_mode=False)
        assert "libcst" not in sys.modules
    """
    done = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
    assert b"EX204" in done.stdout


FROZEN = "import torch\nclass N(torch.nn.Module):\n    def forward(self, x):\n"
FROZEN += "        return x.view(len(x), -1)  # \x1b[2J\x9b\n"


@pytest.mark.parametrize("options", ["", "--format concise", "--format github"])
def test_control_characters_do_not_reach_the_terminal(run, write, options):
    write("a\x1b[31m\nb.py", FROZEN)
    write("broken\x07\u202e.py", "def (")
    result = run(f"check {options}", 1)
    assert not set(result.output) & set("\x1b\x9b\x07\u202e")
    assert "a\\x1b[31m" in result.stdout
    assert "\nb.py" not in result.stdout


def test_git_applies_a_diff_of_a_file_with_control_characters_in_its_name(run, write):
    path = write('a\x1b\n"é.py', FROZEN)
    patch = run("fix --diff", 1).stdout_bytes
    assert b"a\x1b" not in patch
    subprocess.run(["git", "apply"], input=patch, check=True)
    assert "len(x)" not in path.read_text()


def test_annotations_name_files_from_the_root_of_the_repository(run, write, monkeypatch):
    write("repo/.git/HEAD")
    write("repo/src/vendor/.git")
    write("repo/src/vendor/net.py", FROZEN)
    write("repo/lib/net.py", FROZEN)
    assert "file=lib/net.py," in run("check repo/lib --format github", 1).stdout
    monkeypatch.chdir("repo/src")
    output = run("check vendor ../lib --format github", 1).stdout
    assert "file=src/vendor/net.py," in output
    assert "file=lib/net.py," in output

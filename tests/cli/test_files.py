"""Reading, writing and finding source files, and their settings."""

import os
import random
import subprocess
from pathlib import Path

import pytest

from exportable.codemod import discovery, files
from exportable.codemod.config import ConfigError, Configs
from exportable.codemod.discovery import Finder
from exportable.codemod.files import FileError, SourceFile


@pytest.mark.parametrize(
    "data",
    [
        b"a = 1\r\nif a:\r\n\tb = 2",
        b"\xef\xbb\xbfa = 1  # \xc3\xa9\n\x0c\n",
        b"#!/usr/bin/python \xe9\n# -*- coding: latin-1 -*-\na = 1  # \xe9\n",
        b"# coding: cp1252\ra = 1  # \x80\r",
        "# coding: gbk\na = 1  # 模型\n".encode("gbk"),
    ],
)
def test_only_the_edit_changes(write, data):
    file = SourceFile.read(write("a.py", data))
    assert not file.text.startswith("\ufeff")
    file.write(file.text.replace("a = 1", "a = 3"))
    assert file.path.read_bytes() == data.replace(b"a = 1", b"a = 3")


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.py", b"a = 1\n\n# \xe9\n", "line 3 is not valid utf-8"),
        ("a.py", "a = 1".encode("utf-16"), "UTF-16"),
        ("a.py", b"# coding: klingon\n", "klingon"),
        ("a.py", b"# coding: hex\n", "not a text encoding"),
        pytest.param("a.py", b"#" * (files.MAX_BYTES + 1), "limit of 2 MiB", id="large"),
        ("a.ipynb", b"{}", "not a Python source"),
    ],
)
def test_unreadable_files(write, name, data, cause):
    with pytest.raises(FileError, match=cause):
        SourceFile.read(write(name, data))


@pytest.mark.parametrize(
    ("data", "text", "cause"),
    [
        (b"a = 1\n", "return 1\n", "would not compile"),
        (b"# coding: ascii\n", "# coding: ascii\né = 1\n", "cannot be written as ascii"),
        (b"# coding: latin-1\n", "a\n# coding: latin-1\n'Ã©'\n", "encoding declaration"),
        (b"# coding: cp932\n# \x87\x90\n", "a = 1\n", "unrelated bytes"),
    ],
)
def test_writes_that_would_lose_something(write, data, text, cause):
    with pytest.raises(FileError, match=cause):
        SourceFile.read(write("a.py", data)).write(text)
    assert Path("a.py").read_bytes() == data


def test_a_file_that_is_read_only_or_was_edited_meanwhile(write):
    file = SourceFile.read(write("a.py", "a = 1"))
    file.path.chmod(0o444)
    with pytest.raises(FileError, match="read-only"):
        file.write("a = 2")
    file.path.chmod(0o644)
    write("a.py", "b = 1")
    with pytest.raises(FileError, match="changed on disk"):
        file.write("a = 2")


def test_links_and_permissions_stay(write):
    real = write("real.py", "a = 1000")
    real.chmod(0o751)
    os.symlink("real.py", "soft.py")
    SourceFile.read(Path("soft.py")).write("a = 20")
    assert os.readlink("soft.py") == "real.py"
    assert (real.read_text(), real.stat().st_mode & 0o777) == ("a = 20", 0o751)
    os.link("real.py", "hard.py")
    SourceFile.read(real).write("a = 3")
    assert Path("hard.py").read_text() == "a = 3"


def test_a_failed_write_leaves_the_file_and_no_litter(write, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    file = SourceFile.read(write("a.py", "a = 1"))
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="No space"):
        file.write("a = 2")
    assert (os.listdir(), file.path.read_text()) == (["a.py"], "a = 1")


def names(paths):
    return [path.relative_to(Path.cwd()).as_posix() for path in paths]


def found(*paths, **options):
    return names(Finder(Configs(), **options).files([Path.cwd() / path for path in paths]))


def test_gitignore_as_git_reads_it(write):
    write(".git/info/exclude", "local.py")
    write(".gitignore", b"\xef\xbb\xbf/build/\r\n*_gen.py\r\nbad\\\r\n")
    write("src/.gitignore", "!keep_gen.py")
    ignored = ["build/a.py", "local.py", "src/x_gen.py"]
    kept = ["src/build/b.py", "src/keep_gen.py"]
    for name in (*ignored, *kept):
        write(name)
    assert found(".") == found("src") == kept
    assert found(".", respect_gitignore=False) == sorted(ignored + kept)
    assert found("build", "local.py") == ignored[:2]


def test_git_agrees_on_which_files_it_sees(write):
    subprocess.run(["git", "init", "-q"], check=True)
    for folder in ("", "a/", "a/b/", "b/", "b/a/", "b/a/a/", "c d/"):
        for name in ("keep.py", "x.py", "a.py"):
            write(folder + name)
    parts = "* ** */ **/ *.py a a/ /a a/* a/** a/**/ a/*/ **/a **/a/** a/b a/**/x.py keep.py /*"
    parts = [
        *parts.split(),
        "a/keep.py",
        "/x.py",
        "*/x.py",
        "[ab]/",
        "?.py",
        "b/a/",
        r"c\ d",
        "a  ",
    ]
    chance = random.Random(0)
    cases = [["*", "!*/", "!*.py"], ["a/**", "!a/keep.py"], ["/*", "!/b", "b/a/*", "!x.py"]]
    for _ in range(150):
        cases.append([chance.choice(["", "!"]) + p for p in chance.sample(parts, 4)])
    command = ["git", "-c", "core.excludesFile=", "ls-files", "-oz", "--exclude-standard", "*.py"]
    for number, lines in enumerate(cases):
        write(".gitignore", "\n".join(lines))
        write("b/.gitignore", "\n".join(cases[number - 1][:2]) if number % 3 == 2 else "")
        seen = subprocess.check_output(command, text=True).split("\0")[:-1]
        assert sorted(found(".")) == sorted(seen), lines


def test_a_named_folder_is_read_if_all_in_it_is_ignored(write):
    write(".git/HEAD")
    for name in ("a/keep.py", "a/x.py", "b/c/x.py"):
        write(name)
    write(".gitignore", "a/**\n!a/keep.py\nb/**")
    assert found("a") == ["a/keep.py"]
    assert found("b") == found("b/c") == ["b/c/x.py"]


def test_environments_and_link_loops_are_left_out(write):
    for name in ("a.py", "env/pyvenv.cfg", "env/x.py", ".tox/x.py", "lib/site-packages/p/x.py"):
        write(name)
    os.symlink(".", "loop")
    os.symlink("a.py", "0.py")
    assert found(".", "a.py") == ["a.py"]
    assert found("lib/site-packages/p") == ["lib/site-packages/p/x.py"]


def test_exclusions_reach_named_files_only_by_force(write):
    write("pyproject.toml", '[tool.exportable]\nexclude = ["old"]')
    write("old/a.py")
    write("b.py")
    assert found(".") == ["b.py"]
    assert found("old/a.py") == found("old") == ["old/a.py"]
    assert found("old/a.py", "b.py", force_exclude=True) == ["b.py"]


def test_context_is_the_repository_or_what_is_affordable(write, monkeypatch):
    write(".git/HEAD")
    for name in ("pkg/__init__.py", "pkg/sub/__init__.py", "pkg/sub/a.py", "train.py"):
        write(name, "#" * 10)
    for budget, count in ((40, 4), (30, 3), (20, 2), (10, 0)):
        monkeypatch.setattr(discovery, "MAX_CONTEXT_BYTES", budget)
        assert len(Finder(Configs()).context([Path.cwd() / "pkg/sub/a.py"])) == count


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_nearest_table_counts(write, encoding):
    write("pyproject.toml", '[tool.exportable]\r\nignore = ["A"]\r\n'.encode(encoding))
    write("sub/pyproject.toml", "[project]\nname = broken")
    write("own/pyproject.toml", "[tool.exportable]\nunsafe = true")
    assert Configs().of(Path.cwd() / "sub").ignore == ("A",)
    own = Configs().of(Path.cwd() / "own")
    assert (own.ignore, own.unsafe) == ((), True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("extend_select = []", "Did you mean 'extend-select'"),
        ('select = "A"', "list of strings"),
        ('unsafe = "false"', "true or false"),
        ("per-file-ignores = []", "must be a table"),
        ("select = [", "not valid TOML"),
    ],
)
def test_bad_settings(write, line, cause):
    write("pyproject.toml", f"[tool.exportable]\n{line}")
    with pytest.raises(ConfigError, match=cause):
        Configs().of(Path.cwd())

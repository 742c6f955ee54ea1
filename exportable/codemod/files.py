"""Read a source file, and write it back with nothing changed but the edit."""

import codecs
import contextlib
import dataclasses
import io
import os
import re
import shutil
import stat
import tempfile
import tokenize
import warnings
from pathlib import Path

MAX_BYTES = 2 * 2**20
_NEWLINE = re.compile(rb"\r\n|\r|\n")


class FileError(Exception):
    """Why one file is skipped. The message does not repeat the file's name."""


@dataclasses.dataclass(frozen=True)
class SourceFile:
    """A file as it was read. `text` keeps the line endings, and has no byte order mark."""

    path: Path
    encoding: str
    text: str
    #: Its bytes, in the rare case that encoding `text` gives others.
    irregular: bytes | None = None

    @property
    def data(self) -> bytes:
        return self.irregular or self.text.encode(self.encoding)

    @classmethod
    def read(cls, path: Path) -> "SourceFile":
        if path.suffix.lower() not in ("", ".py", ".pyw"):
            raise FileError("not a Python source file")
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise FileError("not a regular file")
            if status.st_size > MAX_BYTES:
                raise FileError(f"larger than the limit of {MAX_BYTES // 2**20} MiB")
            data = path.read_bytes()
        except OSError as error:
            raise FileError(f"cannot be read: {error.strerror}") from None
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in data:
            raise FileError("UTF-16 or binary, which Python cannot run: save it as UTF-8")
        encoding = _declared_encoding(data)
        try:
            text = data.decode(encoding)
            return cls(path, encoding, text, None if _encodes_as(text, encoding, data) else data)
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise FileError(
                f"line {line} is not valid {encoding.removesuffix('-sig')}: save the file as UTF-8,"
                " or declare its encoding in a first line such as `# coding: cp1252`"
            ) from None
        except (LookupError, UnicodeError):
            raise FileError(f"{encoding} is not a text encoding") from None

    def encode(self, text: str) -> bytes:
        """`text` as this file would hold it, checked to compile and to read back the same."""
        try:
            data = text.encode(self.encoding)
            if self.irregular:
                raise FileError(f"writing it as {self.encoding} would change unrelated bytes")
            if data.decode(_declared_encoding(data)) != text:
                raise FileError("the fix would displace the encoding declaration")
            with warnings.catch_warnings(action="ignore"):
                compile(data, str(self.path), "exec", dont_inherit=True)
        except UnicodeError:
            raise FileError(f"the fix cannot be written as {self.encoding}") from None
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise FileError(f"the fixed file would not compile: {error}") from None
        return data

    def write(self, text: str) -> None:
        """Replace the file's content, keeping its links, owner and permissions."""
        data = self.encode(text)
        try:
            if self.path.read_bytes() != self.data:
                raise FileError("changed on disk while it was being fixed")
            if not self.path.stat().st_mode & 0o222 or not os.access(self.path, os.W_OK):
                raise FileError("read-only")
            write_atomically(self.path, data)
        except OSError as error:
            raise FileError(f"cannot be written: {error.strerror}") from None


def _encodes_as(text: str, encoding: str, data: bytes) -> bool:
    try:
        return text.encode(encoding) == data
    except UnicodeError:
        return False


def _declared_encoding(data: bytes) -> str:
    # Python reads the declaration whatever else the first two lines hold, and however they end.
    has_mark = data.startswith(codecs.BOM_UTF8)
    head = b"\n".join(_NEWLINE.split(data.removeprefix(codecs.BOM_UTF8), 2)[:2])
    head = codecs.BOM_UTF8 * has_mark + head.decode("ascii", "replace").encode("ascii", "replace")
    try:
        return tokenize.detect_encoding(io.BytesIO(head).readline)[0]
    except SyntaxError as error:
        raise FileError(f"bad encoding declaration: {error.msg}") from None


def write_atomically(path: Path, data: bytes) -> None:
    """Make `data` the content of `path`, or of the file it links to, or leave that as it was."""
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".exportable-") as folder:
        draft = Path(folder, "draft")
        _write_through(draft, data, "wb")
        move_over(draft, path)


def move_over(draft: Path, path: Path) -> None:
    """Move `draft` to `path` on the same disk. A file there keeps its links, owner and mode."""
    path = path.resolve()
    if path.exists() and path.stat().st_nlink > 1:
        _overwrite(path, draft.read_bytes())
        return
    if path.exists():
        copy_attributes(path, draft)
    os.replace(draft, path)


def _write_through(path: Path, data: bytes, mode: str) -> None:
    with path.open(mode) as file:
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())


def _overwrite(path: Path, data: bytes) -> None:
    """A rename would split a file from its hard links, so write in place and undo on failure."""
    before = path.read_bytes()
    try:
        _write_through(path, data, "r+b")
    except BaseException:
        _write_through(path, before, "r+b")
        raise


def copy_attributes(source: Path, destination: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        for owner in ((-1, status.st_gid), (status.st_uid, -1)):
            with contextlib.suppress(PermissionError):
                os.chown(destination, *owner)
    shutil.copystat(source, destination)
    os.utime(destination)  # Bytecode caches and build tools must see that the file changed.

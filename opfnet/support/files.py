"""Writing a file so that it is either whole or absent, and never in the place of an input."""

import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from opfnet.support.errors import InputError

PathLike = str | os.PathLike[str]
#: A file in one state, under whatever name or link. Size and time tell it from a later file in a reused inode.
Identity = tuple[int, int, int, int]

_inputs: dict[Identity, str | None] = {}  #: what this process has read, and as which of opfnet's kinds of file
_outputs: dict[Identity, str | None] = {}  #: the same for what it has written


def identity(path: PathLike) -> Identity | None:
    """None unless there is a regular file."""
    try:
        found = os.stat(os.path.expanduser(path))
    except (OSError, ValueError):
        return None
    return (found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None


def note_input(path: PathLike, kind: str | None = None) -> None:
    """Keep a file that was read from being replaced by this process.

    If opfnet wrote it, as a `kind` such as "model", another of that kind may still be saved under its name.
    """
    if (file := identity(path)) is not None:
        _inputs[file] = kind or _inputs.get(file) or _outputs.get(file)


@contextmanager
def own_inputs() -> Iterator[None]:
    """For a command, whose inputs are those that it reads itself."""
    before = _inputs.copy(), _outputs.copy()
    _inputs.clear()
    _outputs.clear()
    try:
        yield
    finally:
        _inputs.clear()
        _inputs.update(before[0])
        _outputs.update(before[1])


def require_replaceable(path: PathLike, kind: str | None = None) -> None:
    """Refuse to write in the place of an input, a device or a read-only file."""
    target, file = Path(path).expanduser(), identity(path)
    if file in _inputs and (kind is None or _inputs[file] != kind):
        raise InputError(f"cannot write {target}: it was read as an input; choose another name or folder")
    if os.path.exists(target) and file is None and not os.path.isdir(target):
        raise InputError(f"cannot write {target}: expected a file, got a device")
    if file is not None and not os.access(target, os.W_OK):
        raise InputError(f"cannot write {target}: it is read-only")


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Turn the system's errors into a refusal."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from error


@contextmanager
def atomic(path: PathLike, kind: str | None = None) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, and move it to `path` if the block succeeds.

    A file that is there keeps its mode and group, and a link keeps leading to it. `kind` is as for `note_input`.
    """
    named = Path(path).expanduser()
    require_replaceable(named, kind)
    with writing(named):
        target = Path(os.path.realpath(named))
        scratch = target.parent / f".{secrets.token_hex(4)}.{named.name}"
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if target.is_file():  # nobody else may read it until it has the old file's mode
                scratch.touch(0o600)
            yield scratch
            if target.exists():
                with suppress(OSError, AttributeError):  # only a member may set a group, and Windows has none
                    shutil.chown(scratch, group=target.stat().st_gid)
                shutil.copymode(target, scratch)
            scratch.replace(target)
        finally:
            shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink(missing_ok=True)
    if kind is not None and (file := identity(target)) is not None:
        _outputs[file] = kind


def written(text: str, path: PathLike | None, kind: str | None = None) -> str:
    """Return `text`, after writing it to `path` if one is given."""
    if path is not None:
        with atomic(path, kind) as scratch:
            scratch.write_text(text, encoding="utf-8")
    return text

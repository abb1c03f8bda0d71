"""Writing a file so that it is either whole or absent."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from opfnet.errors import InputError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path with the same suffix beside `path`, and move it there if the block succeeds."""
    target = Path(path).expanduser()
    scratch = target.parent / f".{secrets.token_hex(4)}.{target.name}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            scratch.replace(target)
        finally:
            shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror or error}") from error


def written(text: str, path: PathLike | None) -> str:
    """Return `text`, after writing it to `path` if one is given."""
    if path is not None:
        with atomic(path) as scratch:
            scratch.write_text(text, encoding="utf-8")
    return text

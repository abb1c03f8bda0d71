"""What every reader does before and around its own work."""

import codecs
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opfnet.io.examples import input_path
from opfnet.support.errors import InputError
from opfnet.support.files import PathLike, note_input

MAX_BYTES = 500_000_000


@contextmanager
def reading(source: PathLike, suffixes: Collection[str]) -> Iterator[Path]:
    """Yield the path of a file of a known kind and size, and put its name in front of any refusal."""
    try:
        path = input_path(source)
        size = path.stat().st_size
        if not path.is_file():
            raise InputError("expected a file, got a folder or a device")
        if path.suffix.lower() not in suffixes:
            raise InputError(f"expected a name that ends in one of {', '.join(suffixes)}")
        if not 0 < size <= MAX_BYTES:
            raise InputError(f"expected at most {MAX_BYTES:,} bytes, got {size:,}" if size else "the file is empty")
        yield path
        note_input(path)
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or first_line(error)}") from error
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


@contextmanager
def damaged(expected: str) -> Iterator[None]:
    """Turn whatever another library raises on a user's data into a refusal. Parsers raise errors of many kinds."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"expected {expected} ({type(error).__name__}: {first_line(error)})") from error


def text_of(path: Path, encoding: str | None = None) -> str:
    """A byte that the encoding lacks shows as in M<0xFC>nchen. It may be in a comment, so it is no reason to refuse."""
    try:
        text = path.read_text("utf-8" if encoding is None else encoding, errors="opfnet.visible")
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"encoding: expected the file's own, such as cp1252, got {encoding!r}") from error
    if "\0" in text[:1000]:
        raise InputError(f"expected {encoding or 'UTF-8'} text, got UTF-16 or binary data")
    return text.removeprefix("\ufeff")


def _visible(error: Any) -> tuple[str, int]:
    """Python's own escapes have a backslash, which JSON would refuse."""
    return "".join(f"<0x{byte:02X}>" for byte in error.object[error.start : error.end]), error.end


codecs.register_error("opfnet.visible", _visible)


def first_line(error: object) -> str:
    """Another library's message, cut to fit in ours."""
    return str(error).strip().partition("\n")[0][:200]

"""What the files of data sets and models have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from opfnet.errors import InputError


def stamp(kind: str, version: int) -> dict[str, str]:
    """The first entries of a file's metadata."""
    return {"format": f"opfnet {kind}", "format_version": str(version)}


def require_format(path: Path, metadata: Mapping[str, str], kind: str, version: int) -> None:
    if metadata.get("format") != f"opfnet {kind}":
        raise InputError(f"{path}: expected an opfnet {kind}, got {metadata.get('format', 'another kind of file')}")
    if not 1 <= int(metadata["format_version"]) <= version:
        raise InputError(
            f"{path}: expected format version {version} or earlier, got {metadata['format_version']}; upgrade opfnet"
        )


@contextmanager
def reading(path: Path, kind: str, *faults: type[Exception]) -> Iterator[None]:
    """Turn whatever a damaged file causes into one line."""
    if not path.is_file():
        raise InputError(f"{path}: expected an opfnet {kind}, but there is no such file")
    expected: tuple[type[Exception], ...] = (
        OSError,
        KeyError,
        ValueError,
        TypeError,
        IndexError,
        RuntimeError,
        *faults,
    )
    try:
        yield
    except InputError:
        raise
    except expected as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path}: expected an opfnet {kind}, got a damaged or other file ({cause})") from error

"""What every reader does before and around its own work."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from opfnet.errors import InputError
from opfnet.files import PathLike

MAX_BYTES = 500_000_000


@contextmanager
def reading(source: PathLike, suffixes: Collection[str]) -> Iterator[Path]:
    """Yield the path of a file of a known kind and size, and put its name in front of any refusal."""
    try:
        path = Path(source).expanduser()
        size = path.stat().st_size
        if not path.is_file():
            raise InputError("expected a file, got a folder or a device")
        if path.suffix.lower() not in suffixes:
            raise InputError(f"expected a name that ends in one of {', '.join(suffixes)}")
        if not 0 < size <= MAX_BYTES:
            raise InputError(f"expected at most {MAX_BYTES:,} bytes, got {size:,}" if size else "the file is empty")
        yield path
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or first_line(error)}") from error
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def first_line(error: object) -> str:
    """Another library's message, cut to fit in ours."""
    return str(error).strip().partition("\n")[0][:200]


def extra(package: str, purpose: str) -> ModuleType:
    """Import the package of an optional extra of the same name."""
    try:
        return import_module(package)
    except ModuleNotFoundError as error:
        raise InputError(f"{purpose} needs the package {package}: pip install 'opfnet[{package}]'") from error

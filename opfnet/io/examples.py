"""The small files that the manual's examples read. They are installed with the package."""

import os
from pathlib import Path

from opfnet.support.errors import require_choice
from opfnet.support.files import PathLike

FOLDER = Path(__file__).parent / "shipped"
PREFIX = "example:"


def example(name: str) -> Path:
    """The path of an example that is installed with opfnet, to look at or to copy.

    Every call and command that reads a case or a table also takes it by name, as "example:three_bus.m".

    name: such as "three_bus.m", "case14_loads.csv" or the folder "two_areas". A wrong one is refused with the list.
    """
    names = sorted(path.relative_to(FOLDER).as_posix() for path in FOLDER.rglob("*"))
    return FOLDER / require_choice("example", name, names)


def input_path(source: PathLike) -> Path:
    """The file or folder that a user means."""
    path = Path(os.path.expanduser(source))
    typed = path.as_posix()
    return example(typed.removeprefix(PREFIX)) if typed.startswith(PREFIX) else path

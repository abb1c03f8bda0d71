"""docs/api.md has an entry for every public name and command, and each entry names all its arguments."""

import inspect
import re
from pathlib import Path

import pytest
import typer

import opfnet
from opfnet.cli import app
from opfnet.grid.sampling import Sampler
from opfnet.grid.tables import TABLES
from opfnet.learn.training import Training
from opfnet.methods.registry import METHODS
from opfnet.report.network import draw_network

DOCS = Path(__file__).parent.parent / "docs"
ENTRIES = {
    name: entry[0]
    for entry in re.finditer(r"^(- `opfnet.*)(?:\n  .*)*", (DOCS / "api.md").read_text("utf-8"), re.M)
    for name in re.findall(r"`(opfnet[ .][\w.-]+)", entry[1])
}
COMMANDS = typer.main.get_command(app).commands
DRAW = "report.network.draw_network"
NEVER_CALLED = {"InputError", "Solution", "Model"}  #: by users
TABLE_CLASSES = {kind.__name__ for kind in TABLES.values()}


def arguments(function):
    named = inspect.signature(function).parameters.values()
    return {each.name for each in named if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)} - {"self"}


#: What the functions take as **options.
PASSED_ON = {
    "sample": arguments(Sampler),
    "train": arguments(Training),
    "solve": {option for method in METHODS.values() for option in method.options},
}


def words(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`(.*?)`", text))))


def test_the_entries_are_the_public_names_and_the_commands():
    expected = {f"opfnet.{name}" for name in [*opfnet.__all__, DRAW]} | {f"opfnet {name}" for name in COMMANDS}
    assert ENTRIES.keys() == expected
    assert [name for name, entry in ENTRIES.items() if ".md" not in entry] == [], "each links to its page"


@pytest.mark.parametrize("name", [*sorted(set(opfnet.__all__) - NEVER_CALLED - TABLE_CLASSES), DRAW])
def test_every_argument_is_named(name):
    function, entry = draw_network if name == DRAW else getattr(opfnet, name), ENTRIES[f"opfnet.{name}"]
    expected = arguments(function) | PASSED_ON.get(name, set())
    assert expected - words(entry) == set()
    signature = re.sub(r"\*\*\w+|=(\".*?\"|[^,]*)", "", entry.split("`")[1].partition("(")[2])
    assert set(re.findall(r"\w+", signature)) - expected == set(), "the page names arguments that are gone"


@pytest.mark.parametrize("name", ["Case", "Solution", "Dataset", "Model"])
def test_the_methods_shown_have_their_arguments(name):
    methods = re.findall(r"`(\w+)\((.*?)\)`", ENTRIES[f"opfnet.{name}"])
    assert methods
    for method, shown in methods:
        assert arguments(getattr(getattr(opfnet, name), method)) - set(re.findall(r"\w+", shown)) == set(), method


@pytest.mark.parametrize("table", TABLES)
def test_every_column_is_described(table):
    section = (DOCS / "your-grid.md").read_text("utf-8").partition(f"### `{table}`")[2].partition("\n#")[0]
    first_cells = " ".join(re.findall(r"^\|(.*?)\|", section, re.M))
    shown = {
        name: (bool(bold), bool(mark) or "whole table is †" in section)
        for bold, name, mark in re.findall(r"(\*\*)?`(\w+)`(†)?", first_cells)
    }
    specs = {name: spec for name, spec in TABLES[table].specs().items() if name not in ("id", "name", "in_service")}
    assert shown == {name: (spec.default is None, not spec.is_identity) for name, spec in specs.items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_named(name):
    options = {flag for option in COMMANDS[name].params for flag in (*option.opts, *option.secondary_opts)}
    shown = {word for word in words(ENTRIES[f"opfnet {name}"]) if word.startswith("-")}
    assert shown == {flag for flag in options if flag.startswith("-")}

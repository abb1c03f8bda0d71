"""Every public name, argument, column and option is documented. `make docs` makes the reference from these."""

import inspect
import re
from pathlib import Path

import pytest
import typer

import opfnet
from opfnet.cli import app
from opfnet.grid.sampling import Sampler
from opfnet.grid.scenarios import QUANTITIES
from opfnet.grid.tables import TABLES
from opfnet.learn.training import Training
from opfnet.methods.registry import METHODS
from opfnet.report.network import draw_network

DOCS = Path(__file__).parent.parent / "docs"
INDEX, _, SHARED = (DOCS / "api.md").read_text("utf-8").partition("## Shared arguments")
COMMANDS = typer.main.get_command(app).commands
PUBLIC = {
    **{f"opfnet.{name}": getattr(opfnet, name) for name in opfnet.__all__},
    **{f"opfnet.nn.{name}": getattr(opfnet.nn, name) for name in opfnet.nn.__all__},
    "opfnet.report.network.draw_network": draw_network,
}
PACKAGES = {f"opfnet.discrete.{name}" for name in ("commitment", "branching", "maxcut")}
NEVER_CALLED = {opfnet.InputError, opfnet.Solution, opfnet.Model}  #: by users
IN_THE_MANUAL = {opfnet.Case, opfnet.Scenarios, *TABLES.values()}  #: their arguments have rows there, tested below


def arguments(function):
    named = inspect.signature(function).parameters.values()
    return {each.name for each in named if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)} - {"self"}


def words(text):
    return set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", text))))


def first_cells(text):
    return " ".join(re.findall(r"^\|(.*?)\|", text, re.M))


def section(page, heading):
    return (DOCS / page).read_text("utf-8").partition(f"{heading}\n")[2].partition("\n#")[0]


def test_the_index_has_the_public_names_and_the_commands():
    rows = re.findall(r"^\|.*`opfnet.*", INDEX, re.M)
    listed = set(re.findall(r"`(opfnet[ .][\w.-]+)`", "\n".join(rows)))
    assert listed == {*PUBLIC, *PACKAGES, *(f"opfnet {name}" for name in COMMANDS)}
    assert [row for row in rows if ".md" not in row] == [], "each links to its page"


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_describes_every_argument(name):
    public = PUBLIC[name]
    text = inspect.cleandoc(public.__doc__ or "")
    assert text and not text.startswith(f"{public.__name__}("), "a dataclass without a docstring shows its signature"
    if public not in NEVER_CALLED | IN_THE_MANUAL:
        entries = set(re.findall(r"\w+", " ".join(re.findall(r"^(\w+(?:, \w+)*): ", text, re.M))))
        assert arguments(public) - entries - words(text) - words(first_cells(SHARED)) == set()


@pytest.mark.parametrize(
    ("options", "page"),
    [
        (arguments(Sampler), "solving.md"),
        (arguments(Training), "training.md"),
        ({option for method in METHODS.values() for option in method.options} - {"tolerance"}, "convex.md"),
        ({"tolerance", "index", *QUANTITIES}, "solving.md"),
        (arguments(opfnet.Case) - set(TABLES), "your-grid.md"),
    ],
    ids=["sample", "train", "convex methods", "ac and Scenarios", "Case"],
)
def test_every_further_keyword_has_a_row(options, page):
    assert options - words(first_cells((DOCS / page).read_text("utf-8"))) == set()


@pytest.mark.parametrize("table", TABLES)
def test_every_column_is_described(table):
    text = section("your-grid.md", f"### `{table}`")
    shown = {
        name: (bool(bold), bool(mark) or "whole table is †" in text)
        for bold, name, mark in re.findall(r"(\*\*)?`(\w+)`(†)?", first_cells(text))
    }
    specs = {name: spec for name, spec in TABLES[table].specs().items() if name not in ("id", "name", "in_service")}
    assert shown == {name: (spec.default is None, not spec.is_identity) for name, spec in specs.items()}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_has_help(name):
    assert COMMANDS[name].help
    assert [each.name for each in COMMANDS[name].params if not each.help] == []

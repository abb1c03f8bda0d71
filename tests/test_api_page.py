"""docs/api.md has an entry for every public name and command, and each entry names all its arguments."""

import inspect
import re
from pathlib import Path

import pytest
import typer

import opfnet
from opfnet.cli import app
from opfnet.grid.sampling import Sampler
from opfnet.learn.training import Training
from opfnet.methods.convex.driver import OPTIONS
from opfnet.report.network import draw_network

PAGE = (Path(__file__).parent.parent / "docs/api.md").read_text(encoding="utf-8")
ENTRIES = {match[1]: match[0] for match in re.finditer(r"^- `(opfnet[ .][\w.-]+).*(?:\n  .*)*", PAGE, re.M)}
COMMANDS = typer.main.get_command(app).commands
DRAW = "report.network.draw_network"
NEVER_CALLED = {"InputError", "Solution", "Model"}  #: by users


def arguments(function):
    named = inspect.signature(function).parameters.values()
    return {each.name for each in named if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)} - {"self"}


#: What the functions take as **options.
PASSED_ON = {"sample": arguments(Sampler), "train": arguments(Training), "solve": set().union(*OPTIONS.values())}


def words(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`(.*?)`", text))))


def test_the_entries_are_the_public_names_and_the_commands():
    expected = {f"opfnet.{name}" for name in [*opfnet.__all__, DRAW]} | {f"opfnet {name}" for name in COMMANDS}
    assert ENTRIES.keys() == expected
    assert [name for name, entry in ENTRIES.items() if ".md" not in entry] == [], "each links to its page"


@pytest.mark.parametrize("name", [*sorted(set(opfnet.__all__) - NEVER_CALLED), DRAW])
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


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_named(name):
    options = {flag for option in COMMANDS[name].params for flag in (*option.opts, *option.secondary_opts)}
    shown = {word for word in words(ENTRIES[f"opfnet {name}"]) if word.startswith("-")}
    assert shown == {flag for flag in options if flag.startswith("-")}

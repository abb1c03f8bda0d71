"""The pages of the site that are not files in docs/: the README, the changelog and the reference."""

import json
import re
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File, Files

import opfnet
from opfnet.cli import app
from opfnet.grid.tables import TABLES

ROOT = Path(__file__).parents[2]
SHARED = "The arguments that many calls share are [described once](../api.md#shared-arguments)."
COLUMNS = "Each takes its [columns](../your-grid.md#the-tables) as keywords, and has the methods of `Table`."
COMMANDS = typer.main.get_command(app).commands
HOMES = {
    **{f"opfnet.{name}": f"{opfnet._HOMES[name]}.{name}" for name in opfnet.__all__},
    **{f"opfnet.nn.{name}": f"opfnet.nn.{opfnet.nn._HOMES[name]}.{name}" for name in opfnet.nn.__all__},
    **{f"opfnet.discrete.{name}": f"opfnet.discrete.{name}" for name in ("commitment", "branching", "maxcut")},
    "opfnet.report.network.draw_network": "opfnet.report.network.draw_network",
}
#: Classes that users meet without naming them.
UNNAMED = {
    "The options of `sample` and `generate`": "opfnet.grid.sampling.Sampler",
    "The options of `train`": "opfnet.learn.training.Training",
    "What every study has": "opfnet.studies.study.Study",
    "What `compare` returns": "opfnet.report.comparison.Comparison",
    "What `formulate` returns": "opfnet.run.formulating.Formulation",
}


def on_files(files: Files, config: Any) -> Files:
    texts = {
        "index.md": (ROOT / "README.md").read_text("utf-8").replace("](LICENSE)", "](LICENSE.txt)"),
        "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text("utf-8"),
        "LICENSE.txt": (ROOT / "LICENSE").read_text("utf-8"),
        **{f"reference/{name}.md": "\n\n".join(parts) for name, parts in _reference().items()},
        **{f"notebooks/{path.name}": path.read_text("utf-8") for path in ROOT.glob("notebooks/*.ipynb")},
    }
    for name, text in texts.items():
        files.append(File.generated(config, name, content=text))
    return files


def _reference() -> dict[str, list[str]]:
    tables = [kind.__name__ for kind in TABLES.values()]
    functions = [name for name in opfnet.__all__ if name.islower()]
    classes = [name for name in opfnet.__all__ if name not in (*functions, *tables)]
    packages = [*(home for home in HOMES if ".discrete." in home), "opfnet.discrete.branching.training"]
    return {
        "commands": ["# Commands", *map(_command, COMMANDS)],
        "functions": ["# Functions", SHARED, *map(_entry, [*functions, "report.network.draw_network"])],
        "classes": [
            "# Classes",
            *map(_entry, classes),
            f"## The tables of a case\n\n{COLUMNS}",
            *(_entry(name, heading_level=3, members=False, merge_init_into_class=False) for name in tables),
            _entry("opfnet.grid.columns.Table", heading_level=3, merge_init_into_class=False),
            *(f"## {title}\n\n{_entry(home, heading_level=3)}" for title, home in UNNAMED.items()),
        ],
        "nn": ["# opfnet.nn", SHARED, *(_entry(f"nn.{name}") for name in opfnet.nn.__all__)],
        "discrete": ["# opfnet.discrete", *map(_entry, packages)],
    }


def _entry(name: str, **options: Any) -> str:
    return f"::: {HOMES.get(f'opfnet.{name}', name)}\n    options: {json.dumps(options)}"


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written for the repository, where docs/ is one folder among others."""
    if page.file.src_uri == "api.md":
        markdown = re.sub(r"`(opfnet[ .][\w.-]+)`", _linked, markdown)
    return markdown.replace("](docs/", "](").replace("](../notebooks/", "](notebooks/")


def _linked(code: re.Match[str]) -> str:
    name = code[1]
    if name.removeprefix("opfnet ") in COMMANDS:
        return f"[{code[0]}](reference/commands.md#{name.replace(' ', '-')})"
    return f"[{code[0]}][{HOMES[name]}]" if name in HOMES else code[0]


def _command(name: str) -> str:
    command = COMMANDS[name]
    context = typer.Context(command, info_name=f"opfnet {name}", terminal_width=90, max_content_width=90)
    return f"## opfnet {name}\n\n```text\n{command.get_help(context)}\n```"

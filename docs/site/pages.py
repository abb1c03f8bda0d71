"""The pages of the site that are not files in docs/: the README, the changelog and the reference."""

import re
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File, Files

import opfnet
from opfnet.cli import app

ROOT = Path(__file__).parents[2]
SHARED = "The arguments that many calls share are [described once](../api.md#shared-arguments)."
#: Classes that users meet without naming them, and the one function that is imported from its module.
FURTHER = {
    "Options of sample and generate": "opfnet.grid.sampling.Sampler",
    "Options of train": "opfnet.learn.training.Training",
    "What every study has": "opfnet.studies.study.Study",
    "What compare returns": "opfnet.report.comparison.Comparison",
    "What formulate returns": "opfnet.run.formulating.Formulation",
    "opfnet.report.network.draw_network": "opfnet.report.network.draw_network",
}
HOMES = {
    "opfnet": {f"opfnet.{name}": f"{opfnet._HOMES[name]}.{name}" for name in sorted(opfnet.__all__, key=str.lower)},
    "nn": {f"opfnet.nn.{name}": f"opfnet.nn.{opfnet.nn._HOMES[name]}.{name}" for name in opfnet.nn.__all__},
    "discrete": {
        f"opfnet.discrete.{name}": f"opfnet.discrete.{name}" for name in ("commitment", "branching", "maxcut")
    },
}
HOMES["opfnet"] |= FURTHER
HOMES["discrete"]["opfnet.discrete.branching.training"] = "opfnet.discrete.branching.training"
COMMANDS = typer.main.get_command(app).commands


def on_files(files: Files, config: Any) -> Files:
    texts = {
        "index.md": (ROOT / "README.md").read_text("utf-8").replace("](LICENSE)", "](LICENSE.txt)"),
        "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text("utf-8"),
        "LICENSE.txt": (ROOT / "LICENSE").read_text("utf-8"),
        "reference/commands.md": "\n\n".join(["# Commands", *map(_command, COMMANDS)]),
    }
    for page, homes in HOMES.items():
        title = page if page == "opfnet" else f"opfnet.{page}"
        texts[f"reference/{page}.md"] = "\n\n".join([f"# {title}", SHARED, *map(_from_docstring, homes.items())])
    texts |= {f"notebooks/{path.name}": path.read_text("utf-8") for path in ROOT.glob("notebooks/*.ipynb")}
    for name, text in texts.items():
        files.append(File.generated(config, name, content=text))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Links are written for the repository, where docs/ is one folder among others."""
    if page.file.src_uri == "api.md":
        markdown = re.sub(r"`(opfnet[ .][\w.-]+)`", _linked, markdown)
    return markdown.replace("](docs/", "](").replace("](../notebooks/", "](notebooks/")


def _linked(code: re.Match[str]) -> str:
    name = code[1]
    if name.removeprefix("opfnet ") in COMMANDS:
        return f"[{code[0]}](reference/commands.md#{name.replace(' ', '-')})"
    home = next((homes[name] for homes in HOMES.values() if name in homes), None)
    return code[0] if home is None else f"[{code[0]}][{home}]"


def _from_docstring(entry: tuple[str, str]) -> str:
    title, home = entry
    return f"::: {home}\n    options: {{heading: {title}, toc_label: {title.removeprefix('opfnet.')}}}"


def _command(name: str) -> str:
    command = COMMANDS[name]
    context = typer.Context(command, info_name=f"opfnet {name}", terminal_width=90, max_content_width=90)
    return f"## opfnet {name}\n\n```text\n{command.get_help(context)}\n```"

"""The `opfnet` command. It exits with 0 if all was solved, 1 if anything was infeasible or failed, 2 on bad input."""

import atexit
import gc
import sys

import typer

import opfnet
from opfnet.cli import branching, flow, learning, maxcut, planning, redispatch, replan, secure, solving, studies
from opfnet.support.errors import InputError
from opfnet.support.files import own_inputs

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (learning.run, solving.solve, learning.generate, learning.train, learning.compare):
    app.command()(command)
for security in (flow.powerflow, flow.screen, secure.secure, redispatch.redispatch):
    app.command()(security)
for study in (studies.timeseries, studies.contingencies, planning.reactive, planning.hosting):
    app.command()(study)
for discrete in (replan.replan, replan.replan_labels, branching.branch, branching.branch_train, maxcut.maxcut):
    app.command()(discrete)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"opfnet {opfnet.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", callback=_show_version, help="Show the version and exit."),
) -> None:
    """AC optimal power flow for many scenarios of one grid."""
    context.with_resource(own_inputs())


def main(arguments: list[str] | None = None) -> None:
    gc.set_threshold(1_000_000)  # importing numba and scipy makes many objects and no garbage
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="opfnet")
    except InputError as error:
        print(f"opfnet: {error}", file=sys.stderr)
        sys.exit(2)

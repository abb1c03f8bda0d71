"""The one way in for the displays, plots and reports of the packages below this one, which look it up by name.

Types go by their names, so that showing a Case does not import torch for the sake of Model.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from opfnet.report import displays
from opfnet.report.changes import Changes, of_solutions
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError
from opfnet.support.files import PathLike, written

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DISPLAYS: dict[str, Callable] = {
    "Case": displays.of_case,
    "Scenarios": displays.of_scenarios,
    "Solution": displays.of_solution,
    "Dataset": displays.of_dataset,
    "Model": displays.of_model,
}


def html(obj: object) -> str:
    """What a notebook shows."""
    return _for_type(obj, DISPLAYS)(obj).fragment()


def page(solution: Solution, path: PathLike | None = None) -> str:
    """A solution's report, which is also written to `path` if one is given."""
    return written(displays.report_of(solution).page(), path)


def compare(after: Solution, before: Solution) -> Changes:
    return of_solutions(after, before)


def plot(obj: object, **options: Any) -> Figure:
    """The network of a Case or a Solution. The options are those of their `plot`."""
    from opfnet.report import plots  # matplotlib is slow to import, and tables do without it

    return _for_type(obj, {"Case": plots.plot_case, "Solution": plots.plot_solution})(obj, **options)


def _for_type(obj: object, functions: Mapping[str, Callable]) -> Callable:
    for kind in type(obj).__mro__:
        if kind.__module__.startswith("opfnet.") and kind.__name__ in functions:
            return functions[kind.__name__]
    raise InputError(f"expected one of {', '.join(functions)} to show, got {type(obj).__name__}")

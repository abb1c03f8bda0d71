"""From arrays, a file or a user's own model to a SCIP model with its settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opfnet.discrete.branching.native import scip
from opfnet.discrete.commitment import Mip
from opfnet.io.sources import damaged, reading
from opfnet.support.errors import InputError, require_count

Instance = Any  #: a Mip, the path of an MPS or LP file, or a pyscipopt.Model
Settings = Mapping[str, Any]

#: The settings of Gasse et al. (2019), under which the shipped policy was trained: cuts at the root only, no restarts.
ROOT_CUTS: Settings = {"separating/maxrounds": 0, "presolving/maxrestarts": 0}
#: Added to other settings, these make SCIP branch on pseudocosts alone.
PSEUDOCOST: Settings = {"branching/pscost/priority": 100_000}

MAX_SEED = 2**31 - 1


def open_model(instance: Instance, settings: Settings | None = None, seed: int | None = None) -> Any:
    """A SCIP model of `instance`. A pyscipopt.Model is not copied. The seed shuffles the problem and SCIP's choices."""
    if isinstance(instance, scip.Model):
        model = instance
        if model.getStage() != scip.SCIP_STAGE.PROBLEM:
            raise InputError(f"instance: expected an unsolved model, got one at the stage {model.getStageName()}")
    else:
        model = scip.Model()
        model.hideOutput()
        if isinstance(instance, Mip):
            _build(model, instance)
        elif isinstance(instance, str | os.PathLike):
            _read(model, instance)
        else:
            raise InputError(f"instance: expected a Mip, a path or a pyscipopt.Model, got {type(instance).__name__}")
    if seed is not None:
        require_count("seed", seed, 0, MAX_SEED)
        shuffle = {"permutevars": seed > 0, "permutationseed": seed, "randomseedshift": seed}
        configure(model, {f"randomization/{name}": value for name, value in shuffle.items()})
    configure(model, settings)
    return model


def release(instance: Instance, *holders: Any) -> None:
    """Make plugins let go of a model that `open_model` built. It holds them too, so it would stay until a full GC."""
    for holder in () if isinstance(instance, scip.Model) else holders:
        holder.model = None


def require_settings(settings: Settings | None) -> Settings:
    if not isinstance(settings, Mapping | None):
        raise InputError(f"settings: expected a dict of SCIP's parameters, got {type(settings).__name__}")
    return settings or {}


def configure(model: Any, settings: Settings | None) -> None:
    for name, value in require_settings(settings).items():
        try:
            model.setParam(name, value)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            expected = "a parameter of SCIP" if isinstance(error, KeyError) else "a value of its type and range"
            raise InputError(f"settings: expected {expected}, got {name!r} = {value!r}") from error


def _build(model: Any, mip: Mip) -> None:
    kinds = np.where(mip.integer, np.where((mip.lower >= 0) & (mip.upper <= 1), "B", "I"), "C")
    columns = zip(kinds.tolist(), _finite(mip.lower), _finite(mip.upper), mip.cost.tolist(), strict=True)
    terms = np.fromiter((scip.scip.Term(model.addVar(f"x{j}", *column)) for j, column in enumerate(columns)), object)
    starts, indices, entries = mip.matrix.indptr, mip.matrix.indices, mip.matrix.data
    for a, b, lower, upper in zip(starts, starts[1:], _finite(mip.row_lower), _finite(mip.row_upper), strict=False):
        row = scip.Expr(dict(zip(terms[indices[a:b]], entries[a:b].tolist(), strict=True)))
        model.addCons(scip.ExprCons(row, lower, upper))
    model.addObjoffset(mip.offset)


def _finite(bounds: np.ndarray) -> list[float]:
    return np.clip(bounds, -1e20, 1e20).tolist()


def _read(model: Any, source: Any) -> None:
    with reading(source, (".mps", ".lp", ".gz")) as path:
        kind = Path(path.name.lower().removesuffix(".gz")).suffix[1:]
        if kind not in ("mps", "lp"):
            raise InputError("expected a name that ends in .mps.gz or .lp.gz")
        with damaged(f"a model in the {kind.upper()} format"):
            model.readProblem(str(path), kind)
        if not model.getNVars():  # the LP reader takes any text before the objective for a comment
            raise InputError(f"expected a model in the {kind.upper()} format, got no variables")

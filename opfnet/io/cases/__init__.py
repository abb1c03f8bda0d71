"""Cases, from any source. Each format's libraries are imported when a file of that format arrives."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from opfnet.grid.case import Case, minimising_losses
from opfnet.io.cases import pglib
from opfnet.io.cases.matpower import files as matpower
from opfnet.io.cases.matpower.ppc import case_from_tables
from opfnet.io.examples import input_path
from opfnet.io.sources import damaged, reading, text_of
from opfnet.support.errors import InputError, require_choice
from opfnet.support.files import PathLike

OBJECTIVES = ("cost", "losses")


def load_case(
    source: Case | PathLike | Mapping[str, Any], *, objective: str = "cost", encoding: str | None = None
) -> Case:
    """Read a PGLib name, a file (.m, .json, .raw), a folder of RTS-GMLC's tables, a pandapower net or a PYPOWER dict.

    source: any of those, or an example's name, such as "example:three_bus.m". A Case passes through.
    With `objective="losses"` every MW generated costs 1, whatever the source says, so the optimum has the least losses.
    `encoding` is that of a file, by default UTF-8. A byte that it lacks shows in a name as in M<0xFC>nchen.
    """
    objective = require_choice("objective", objective, OBJECTIVES)
    case = _read(source, encoding)
    return case.built(minimising_losses) if objective == "losses" else case


def _read(source: object, encoding: str | None) -> Case:
    if isinstance(source, str | os.PathLike) and os.path.isfile(input_path(source)):
        return _read_file(source, encoding)
    case = _read_other(source)
    if encoding is not None:
        raise InputError(f"encoding: expected it with the path of a file, got {encoding!r} for {case.name}")
    return case


def _read_other(source: object) -> Case:
    if isinstance(source, Case):
        return source
    if any(kind.__name__ == "pandapowerNet" for kind in type(source).__mro__):
        return _read_net(source)
    if isinstance(source, Mapping):
        return case_from_tables(source, "ppc")
    if not isinstance(source, str | os.PathLike):
        expected = "a PGLib name, a path, a pandapower net or a PYPOWER dict"
        raise InputError(f"case: expected {expected}, got {type(source).__name__}")
    typed = os.fspath(source)
    if pglib.plain_name(typed) in pglib.files():
        return _read_pglib(pglib.plain_name(typed))
    if os.path.isdir(folder := input_path(typed)):
        from opfnet.io.cases import rts_gmlc

        return rts_gmlc.read_case(folder)
    close = pglib.suggestions(typed)
    hint = f"did you mean {' or '.join(close)}?" if close else "an example is case118_ieee"
    raise InputError(f"case: expected a file or a PGLib name, got {typed!r}; {hint}")


@lru_cache(maxsize=8)
def _read_pglib(name: str) -> Case:
    return _read_file(pglib.files()[name])


def _read_file(source: PathLike, encoding: str | None = None) -> Case:
    with reading(source, (".m", ".json", ".raw")) as path:
        name = path.stem.removeprefix(pglib.PREFIX)
        if path.suffix.lower() == ".m":
            return matpower.read_case(path, name, encoding)
        if path.suffix.lower() == ".json":
            return _read_json(text_of(path, encoding), name)
        from opfnet.io.cases import psse

        return psse.read_case(text_of(path, encoding), name)


def _read_json(text: str, name: str) -> Case:
    with damaged("JSON"):
        document = json.loads(text)
    if isinstance(document, dict) and document.get("_class") == "pandapowerNet":
        from opfnet.io.cases.pandapower.json import read_net

        return _read_net(read_net(document), name)
    if not isinstance(document, dict) or not ("baseMVA" in document or "nw" in document):
        raise InputError("expected a pandapower net or PowerModels data, got other JSON")
    if isinstance(document.get("bus"), list):
        return case_from_tables(document, name)
    from opfnet.io.cases import powermodels

    return powermodels.read_case(document, name)


def _read_net(net: Any, name: str | None = None) -> Case:
    from opfnet.io.cases.pandapower.net import case_from_net

    return case_from_net(net, name)

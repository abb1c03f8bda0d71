"""Names, fuels and coordinates, from the optional fields in which MATPOWER cases commonly keep them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from opfnet.grid.tables import Array
from opfnet.io.cases.matpower.columns import Columns, numbers_of
from opfnet.support.errors import InputError


def texts_of(tables: Mapping[str, Any], n: int, *fields: str) -> Array:
    """(n, columns) from the first of `fields` that the case has.

    Rows that were appended without a name get none. After rows were deleted no name can be matched to its row.
    """
    given = next((tables[field] for field in fields if tables.get(field) is not None), ())
    cells = np.array(given, object, ndmin=1)
    is_list = cells.ndim != 2 or (len(cells) == 1 and (n > 1 or cells.size != 3))
    cells = cells.reshape(-1, 1) if is_list else cells
    if not cells.size or len(cells) > n:
        return np.full((n, 1), "")
    texts = [each.strip() if isinstance(each, str) else _number_as_text(each) for each in cells.ravel().tolist()]
    return np.pad(np.reshape(texts, cells.shape), ((0, n - len(cells)), (0, 0)), constant_values="")


def _number_as_text(value: Any) -> str:
    items = np.ravel(np.array(value, object)).tolist()
    return str(items[0]).strip().removesuffix(".0") if len(items) == 1 and items[0] is not None else ""


def coordinates_of(tables: Mapping[str, Any], number: Array) -> dict[str, Array]:
    """Rows of x and y, or of a bus number, x and y. A field of another form is the owner's own business."""
    for field in sorted({"bus_coord", "bus_coords"} & tables.keys()):
        with suppress(InputError):
            given, places = numbers_of(tables, field), np.full((len(number), 2), np.nan)
            if given.shape[1:] == (2,) and len(given) <= len(number):
                places[: len(given)] = given
            elif given.shape[1:] == (3,) and np.isin(given[:, 0], number).all():
                row_of = {key: row for row, key in enumerate(number.tolist())}
                places[[row_of[key] for key in given[:, 0].tolist()]] = given[:, 1:]
            else:
                continue
            return {"x": places[:, 0], "y": places[:, 1]}
    return {}


def unit_labels(tables: Mapping[str, Any], n: int) -> Columns:
    """Three columns of gen_name are the name, the type and the fuel."""
    names = texts_of(tables, n, "gen_name", "gen_names")
    labels = dict(zip(("name", "technology", "fuel"), names.T if names.shape[1] == 3 else names.T[:1], strict=False))
    for column, fields in (("technology", ("gentype", "gen_type")), ("fuel", ("genfuel", "gen_fuel"))):
        if ((texts := texts_of(tables, n, *fields)[:, 0]) != "").any():
            labels[column] = texts
    return labels

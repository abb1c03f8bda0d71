"""pandapower's JSON files, read as plain data.

pandapower's own loader imports the modules and builds the objects that a file names. Here only tables, numbers and the
points of tap characteristics are read, so a file can run nothing. Controllers play no part in an optimal power flow.
"""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from opfnet.io.cases.pandapower.tables import optional
from opfnet.io.sources import damaged
from opfnet.support.errors import InputError, extra

_PLAIN_TYPE = re.compile(r"bool|boolean|object|(u?int|float)(8|16|32|64)", re.IGNORECASE)
_UNUSED = re.compile(r"^_|^res_(?!(bus|line|trafo|trafo3w|xward|ext_grid|gen|dcline)$)|(?<!^bus_)geodata")
_SETTINGS = {"sn_mva": float, "f_hz": float, "version": str, "format_version": str, "user_pf_options": dict}


def read_net(document: dict[str, Any]) -> Any:
    pandapower = extra("pandapower", "reading a pandapower file")
    net = pandapower.create_empty_network()
    with damaged("a pandapower net"), warnings.catch_warnings(action="ignore"):
        stored = _unwrapped(document)
        net["format_version"] = str(stored["version"])
        net.update({key: kind(_plain(stored[key])) for key, kind in _SETTINGS.items() if stored.get(key) is not None})
        tables = dict(_tables(stored))
        places, curves = _places(tables["bus"], tables.pop("bus_geodata", None)), tables.pop("characteristic", None)
        # The conversion of older files refuses a faulty place.
        net.update({key: table.assign(geo=None) if "geo" in table else table for key, table in tables.items()})
        pandapower.convert_format(net)
        net.bus["geo"] = places
        _add_characteristics(net, curves)
    return net


def _tables(stored: dict[str, Any]) -> Iterator[tuple[str, pd.DataFrame]]:
    for key, value in stored.items():
        is_table = isinstance(value, dict) and value.get("_class") == "DataFrame" and value.get("orient") == "split"
        if is_table and not _UNUSED.search(key):
            content = _unwrapped(value)
            if key == "characteristic" or "object" not in content["columns"]:
                yield key, _frame(content, value.get("dtype", {}))


def _unwrapped(wrapper: dict[str, Any]) -> Any:
    content = wrapper["_object"]
    return json.loads(content) if isinstance(content, str) else content


def _plain(value: Any) -> Any:
    """Without the wrappers in which pandapower stores numpy's numbers and arrays, tuples and Series."""
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if not isinstance(value, dict):
        return value
    if value.get("_class") == "Series":
        return _unwrapped(value)["data"]
    if value.get("_class") in ("bool", "bool_"):
        return str(value["_object"]).lower() == "true"
    return _plain(value["_object"]) if "_object" in value else {key: _plain(each) for key, each in value.items()}


def _frame(content: dict[str, Any], dtypes: dict[str, str]) -> pd.DataFrame:
    frame = pd.DataFrame(content["data"], index=content["index"] or pd.Index([], int), columns=content["columns"])
    plain = {name: dtype for name, dtype in dtypes.items() if name in frame and _PLAIN_TYPE.fullmatch(str(dtype))}
    return frame.astype(plain, errors="ignore")


def _places(bus: pd.DataFrame, old: pd.DataFrame | None) -> Any:
    """GeoJSON by bus. Before version 3, x and y had a table of their own."""
    if old is None or not len(old):
        return bus.get("geo")
    return pd.Series({index: {"coordinates": [x, y]} for index, x, y in zip(old.index, old.x, old.y, strict=True)})


def _add_characteristics(net: Any, stored: pd.DataFrame | None) -> None:
    """Rebuild the curves by which transformers' impedances depend on their taps, from their points alone."""
    from pandapower.control import Characteristic, SplineCharacteristic

    curves: dict[int, Any] = {}
    for kind in ("trafo", "trafo3w"):
        table = net[kind][optional(net[kind], "tap_dependent_impedance", False)]
        if "tap_dependency_table" in table:  # pandapower then takes no notice of the curves
            continue
        for (index, column), key in table.filter(regex=r"^vkr?_(.._)?percent_characteristic$").stack().dropna().items():
            wrapper = {} if stored is None else stored.object.get(int(key), {})
            if wrapper.get("_class") not in ("Characteristic", "SplineCharacteristic"):
                got = wrapper.get("_class", "none")
                raise InputError(f"{kind} {index}: expected a (Spline)Characteristic as its {column}, got {got}")
            curve = _plain(_unwrapped(wrapper))
            points = [np.array(curve[name], float) for name in ("x_vals", "y_vals")]
            if wrapper["_class"] == "Characteristic":
                curves[int(key)] = Characteristic(net, *points)
            else:  # older files have the interpolator's options beside the points
                options = curve.get("kwargs", {name: curve[name] for name in ("kind", "fill_value") if name in curve})
                options = {name: tuple(x) if isinstance(x, list) else x for name, x in options.items()}
                curves[int(key)] = SplineCharacteristic(
                    net, *points, curve.get("interpolator_kind", "interp1d"), **options
                )
    net["characteristic"] = pd.DataFrame({"object": pd.Series(curves, dtype=object)})

"""pandapower's JSON files, read as plain data.

pandapower's own loader imports the modules and builds the objects that a file names. Here only tables and numbers
are rebuilt, so a file can run nothing. Controllers and other objects play no part in an optimal power flow.
"""

from __future__ import annotations

import json
import re
import warnings
from typing import Any

import pandas as pd

from opfnet.errors import extra
from opfnet.io.sources import damaged

_PLAIN_TYPE = re.compile(r"bool|boolean|object|(u?int|float)(8|16|32|64)", re.IGNORECASE)
_SETTINGS = {"sn_mva": float, "f_hz": float, "version": str, "format_version": str}


def read_net(document: dict[str, Any]) -> Any:
    pandapower = extra("pandapower", "reading a pandapower file")
    net = pandapower.create_empty_network()
    with damaged("a pandapower net"), warnings.catch_warnings(action="ignore"):
        stored = _unwrapped(document)
        net["format_version"] = str(stored["version"])
        for key, value in stored.items():
            if key in _SETTINGS:
                net[key] = _SETTINGS[key](value["_object"] if isinstance(value, dict) else value)
            elif isinstance(value, dict) and value.get("_class") == "DataFrame" and not key.startswith(("res_", "_")):
                content = _unwrapped(value)
                if value.get("orient") == "split" and "object" not in content["columns"] and "geodata" not in key:
                    net[key] = _frame(content, value.get("dtype", {}))
        pandapower.convert_format(net)
    return net


def _unwrapped(wrapper: dict[str, Any]) -> Any:
    content = wrapper["_object"]
    return json.loads(content) if isinstance(content, str) else content


def _frame(content: dict[str, Any], dtypes: dict[str, str]) -> pd.DataFrame:
    frame = pd.DataFrame(content["data"], index=content["index"] or pd.Index([], int), columns=content["columns"])
    if "geo" in frame:
        frame["geo"] = None
    plain = {name: dtype for name, dtype in dtypes.items() if name in frame and _PLAIN_TYPE.fullmatch(str(dtype))}
    return frame.astype(plain, errors="ignore")

"""Teaches mkdocstrings the two conventions of the source: `name: meaning` for an argument, and `#:` for a field."""

import re
from typing import Any

import griffe

ENTRY = re.compile(r"^(\w+(?:, \w+)*): (.*(?:\n +.*)*)", re.M)


class Conventions(griffe.Extension):
    def on_attribute_instance(self, *, attr: griffe.Attribute, agent: Any, **_: Any) -> None:
        if attr.docstring is None and attr.lineno:
            above, own = (["", *agent.code.splitlines()])[attr.lineno - 1 : attr.lineno + 1]
            if comment := re.search(r"#: (.*)", own) or re.match(r"\s*#: (.*)", above):
                attr.docstring = griffe.Docstring(comment[1], parent=attr)

    def on_function_instance(self, *, func: griffe.Function, **_: Any) -> None:
        if any(str(decorator.value) == "field" for decorator in func.decorators):
            func.parent.set_member(func.name, griffe.Attribute(func.name, lineno=func.lineno, docstring=func.docstring))

    def on_object(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring and (obj.is_function or obj.is_class):
            obj.docstring.value = ENTRY.sub(_item, obj.docstring.value)


def _item(entry: re.Match[str]) -> str:
    names = ", ".join(f"`{name}`" for name in entry[1].split(", "))
    return f"\n- {names}: {' '.join(entry[2].split())}\n"

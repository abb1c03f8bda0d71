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

    def on_function(self, *, func: griffe.Function, **_: Any) -> None:
        if func.docstring:
            func.docstring.value = _with_list(func.docstring.value)

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        """List the fields under the class's own text, as a heading for each would bury its methods."""
        text = _with_list(cls.docstring.value) if cls.docstring else ""
        lineage = [*reversed(cls.mro()), cls]
        fields = {name: meaning for each in lineage for name, meaning in _fields(each).items()}
        if all(each.name != "Table" for each in lineage):  # the manual has their columns
            rows = [f"| `{name}` | {meaning} |" for name, meaning in fields.items() if meaning]
            others = [f"`{name}`" for name, meaning in fields.items() if not meaning]
            text += "\n\n| Field | Meaning |\n|---|---|\n" + "\n".join(rows) if rows else ""
            text += f"\n\n{'Further fields' if rows else 'Fields'}: {', '.join(others)}." if others else ""
        cls.docstring = griffe.Docstring(text, parent=cls)


def _fields(cls: griffe.Class) -> dict[str, str]:
    """Take the class's own attributes out of its members, once, and give the meaning of each public one."""
    rows = cls.extra["fields"]
    for name, member in list(cls.members.items()):
        if not member.is_alias and member.is_attribute:
            cls.del_member(name)
            meaning = " ".join(member.docstring.value.split()).replace("|", "&#124;") if member.docstring else ""
            if not name.startswith("_"):
                rows[name] = meaning
    return rows


def _with_list(text: str) -> str:
    return ENTRY.sub(lambda entry: f"\n- `{entry[1].replace(', ', '`, `')}`: {' '.join(entry[2].split())}\n", text)

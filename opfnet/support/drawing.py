"""The seam by which the lower packages reach `opfnet.report`. It is looked up by name, so none of them imports it."""

from importlib import import_module
from typing import Any

BACKEND = "opfnet.report.backend"


class Displayed:
    """Shows as tables in a notebook."""

    def _repr_html_(self) -> str:
        return import_module(BACKEND).html(self)


def page(subject: object, path: object) -> str:
    return import_module(BACKEND).page(subject, path)


def compare(after: object, before: object) -> Any:
    return import_module(BACKEND).compare(after, before)


def plot(subject: object, **options: Any) -> Any:
    return import_module(BACKEND).plot(subject, **options)

"""What reports call outages. The labels in the studies' tables stay as they are, since calls take them."""

from __future__ import annotations

from collections.abc import Iterable

from opfnet.grid.case import Case
from opfnet.methods.flow.outages import Outage
from opfnet.results.names import element_name
from opfnet.studies.outages import KINDS, label_of


def outage_names(case: Case, labels: Iterable[str], outages: Iterable[Outage]) -> dict[str, str]:
    """By label, as in "branch 7 (Abel – Adams) + generator 3 (at Alder)". A label of the user's own is missing."""
    tables = [getattr(case, kind) for kind in KINDS]
    return {
        label: " + ".join(
            element_name(case, table.noun, table.id[row])
            for table, rows in zip(tables, outage, strict=True)
            for row in rows
        )
        for label, outage in zip(labels, outages, strict=True)
        if label == label_of(case, outage)
    }

"""Users' tables: files become sheets, whose headings, units, labels and times say what their numbers are."""

from opfnet.io.tables.scenarios import read_scenarios

__all__ = ["read_scenarios"]

"""MATPOWER's files and tables, read and written."""

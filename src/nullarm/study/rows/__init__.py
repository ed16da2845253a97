"""Reading users' tables: results made elsewhere, and JSON Lines data."""

from nullarm.study.rows.results import read_rows

__all__ = ["read_rows"]

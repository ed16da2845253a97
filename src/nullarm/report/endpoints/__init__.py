"""Judging the registered endpoints on per-seed values."""

from nullarm.report.endpoints.family import Values, judge_endpoints

__all__ = ["Values", "judge_endpoints"]

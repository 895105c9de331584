"""Saved VecNormalize statistics. docs/reference/file-formats.md describes the formats."""

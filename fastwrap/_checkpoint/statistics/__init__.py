"""Saved VecNormalize statistics. docs/file-formats.md describes the formats."""

"""Whole pipelines: recipes for each simulator, and the factories that apply them."""

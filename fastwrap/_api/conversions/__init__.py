"""Between the two batch APIs. docs/how-to/gymnasium.md says where a conversion is not exact."""

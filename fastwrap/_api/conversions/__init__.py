"""Between the two batch APIs. docs/gymnasium.md says where a conversion is not exact."""

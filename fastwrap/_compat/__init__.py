"""Standing in for other libraries: the patch, and SuperSuit's names."""

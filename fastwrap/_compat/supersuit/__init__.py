"""SuperSuit's functions and batches. Importing these imports PettingZoo."""

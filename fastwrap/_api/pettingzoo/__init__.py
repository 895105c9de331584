"""What SuperSuit's wrappers do, for each of PettingZoo's APIs."""

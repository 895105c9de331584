"""SuperSuit's wrappers and batches. This package alone imports PettingZoo."""

from fastwrap._utils.checks import require

require("pettingzoo", "pettingzoo")

"""SuperSuit's functions and batches. Importing these imports PettingZoo."""

from fastwrap._utils.checks import require

require("pettingzoo", "pettingzoo")

"""The one rule for whether a figure is the game's score."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from fastwrap._transforms.chains.reading import Chain, Layer, chains
from fastwrap._utils.traits import Trait

NOT_THE_SCORE = "these scores may not be the game's own"
UNSEEN_ENDING = (
    "an episode ended in a way that its monitor did not see, so it has no score. Unless that was a "
    "lost life, put the wrapper that ends episodes inside the monitor"
)

_DISTORTS_SUMS = Trait.CHANGES_REWARDS | Trait.ENDS_LIVES | Trait.CUTS_GAMES | Trait.OPAQUE
# The first of these that such a layer has gives the cure.
_CURES = {
    Trait.OPAQUE: (
        "ALE's vector env does not say whether it clips rewards, as it does by default. They are "
        "right if it was made with reward_clipping=False, and without episodic_life or "
        "life_loss_info"
    ),
    Trait.KNOWS_GAMES: (
        'this EnvPool clips rewards or ends lives. fastwrap.make("envpool:...") logs whole games'
    ),
    Trait.CUTS_GAMES: (
        "with terminal_on_life_loss each lost life restarts the game, and scores are for one "
        'life. With fastwrap.vector.make(..., pipeline="cleanrl_atari") the game goes on'
    ),
    Trait.MISCOUNTS: (
        "Gymnasium's RecordEpisodeStatistics loses count when autoreset is disabled. Use "
        "fastwrap.vector's"
    ),
    _DISTORTS_SUMS: (
        "rewards are summed outside {names}. Put a monitor inside, and none outside; with "
        "fastwrap.make, keep monitor=True and shape rewards with clip_reward or in outer_wrapper"
    ),
}


def is_record(value: object) -> bool:
    """Whether ``value`` is what a monitor makes. An env may have an "episode" of its own."""
    return isinstance(value, Mapping) and "r" in value and "l" in value


def distortions_of_sums(chain: Chain) -> list[Layer]:
    """The layers because of which the rewards that leave ``chain`` do not add up to the score."""
    return [layer for layer in chain if layer.traits & _DISTORTS_SUMS]


def distortions_of_records(chain: Chain) -> list[Layer] | None:
    """The same for the records of the outermost monitor, which prevail. None if there is none."""
    depth = next((n for n, layer in enumerate(chain) if Trait.RECORDS in layer.traits), None)
    return None if depth is None else _distortions_of_recorder(chain[depth:])


def check_recorder(recorder: Any) -> None:
    """Warn if what this wrapper is going to record is not the game's score."""
    warn_of(layer for chain in chains(recorder) for layer in _distortions_of_recorder(chain))


def warn_of(distortions: Iterable[Layer]) -> None:
    found = list(dict.fromkeys(distortions))
    for trait, cure in _CURES.items():
        if names := " and ".join(layer.name for layer in found if layer.traits & trait):
            warnings.warn(f"{NOT_THE_SCORE}: {cure.format(names=names)}", stacklevel=4)
            return


def _distortions_of_recorder(chain: Chain) -> list[Layer]:
    if Trait.MISCOUNTS in chain[0].traits:
        return [chain[0], *distortions_of_sums(chain)]
    return [] if Trait.KNOWS_GAMES in chain[0].traits else distortions_of_sums(chain)

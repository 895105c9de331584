"""The one rule for whether a figure is the game's score."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from fastwrap._transforms.chains.reading import Chain, Layer, chains
from fastwrap._utils.traits import Trait

NOT_THE_SCORE = "these scores may not be the game's own"

_DISTORTS_SUMS = Trait.CHANGES_REWARDS | Trait.ENDS_LIVES | Trait.CUTS_GAMES | Trait.OPAQUE
# The first of these that such a layer has gives the cure.
_CURES = {
    Trait.OPAQUE: (
        "ALE's vector env does not say whether it clips rewards, as it does by default. Make it "
        "with reward_clipping=False, and without episodic_life or life_loss_info, and put "
        "fastwrap.vector.RecordEpisodeStatistics around it"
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
        "fastwrap.make, keep monitor=True"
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
    if depth is None:
        return None
    # Whoever puts a monitor around a batch that does not tell has vouched for its settings.
    return [x for x in _distortions_of_recorder(chain[depth:]) if x.traits is not Trait.OPAQUE]


def check_recorder(recorder: Any, *, overwrites: bool = False) -> None:
    """A monitor sums what it is given, as its peers do. Warn if that is not the game's score."""
    if overwrites:
        message: str | None = "VecMonitor will overwrite the records of the envs' Monitor"
    else:
        message = _cure(x for chain in chains(recorder) for x in _distortions_of_recorder(chain))
    if message:
        warnings.warn(message, stacklevel=3)


def refuse_if_distorted(distortions: Iterable[Layer]) -> None:
    if message := _cure(distortions):
        raise ValueError(message)


def _cure(distortions: Iterable[Layer]) -> str | None:
    found = list(dict.fromkeys(distortions))
    for trait, cure in _CURES.items():
        if names := " and ".join(layer.name for layer in found if layer.traits & trait):
            return f"{NOT_THE_SCORE}: {cure.format(names=names)}"
    return None


def _distortions_of_recorder(chain: Chain) -> list[Layer]:
    if Trait.MISCOUNTS in chain[0].traits:
        return [chain[0], *distortions_of_sums(chain)]
    return [] if Trait.KNOWS_GAMES in chain[0].traits else distortions_of_sums(chain)

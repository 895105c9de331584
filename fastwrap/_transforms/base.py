"""The interface between what a wrapper computes and the API in which it is used.

A transform works on the rows of a batch, and never learns how its envs are stepped or reset. Each
API has one adapter, which turns its own conventions into the calls below.
"""

import functools
import operator
from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple, TypeAlias

from fastwrap._utils.saving import Saving, Stateful
from fastwrap._utils.spaces import Tree
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Mask, Space

#: By place in a step, the last observation of each episode that gave way to a new one in that step.
Finals: TypeAlias = dict[int, Any]


class Masks(NamedTuple):
    """What a step meant for each env, whatever the autoreset mode."""

    #: The episode ended.
    dones: Mask
    #: It ended in a terminal state, and was not merely cut off.
    terminated: Mask
    #: The observation is an episode's first. None if that is so for no env.
    starts: Mask | None
    #: The action was taken, and not ignored for a reset. None if that is so for every env.
    acted: Mask | None
    #: The places of the envs that ended and began again in this one step.
    restarted: list[int]
    #: The env that each of the above is about. None if the step is of every env.
    rows: Array | None = None
    #: The observation is a real one: of each row, and then of each final. None if all are.
    real: Mask | None = None

    def envs(self, places: Any) -> Any:
        """The ids of the envs at these places in the step."""
        return places if self.rows is None else self.rows[places]


class Transform(Stateful):
    """As it stands, it changes nothing. One without a state needs only ``space`` and ``observe``.

    No method may change the arrays that it is given, and what it returns is the caller's own.
    """

    #: The space of one env's observations, as they leave. None if it leaves them alone.
    space: Space | None = None

    @property
    def traits(self) -> Trait:
        return Trait.NONE

    def fit(self, space: Space) -> None:
        """Bring ``self.space`` up to date, now that the observations come in ``space``."""

    def forget(self, envs: Any) -> None:
        """Drop what belongs to the episodes under way in ``envs``: a mask, or their ids."""

    def reset(self, observations: Any, mask: Mask) -> Any:
        """Transform a batch whose rows in ``mask`` begin an episode. The rest were seen before."""
        return self.observe(observations)

    def step(
        self, observations: Any, rewards: Array, masks: Masks, finals: Finals
    ) -> tuple[Any, Array]:
        """Transform a step's observations and rewards, and replace the values of ``finals``."""
        for place, final in finals.items():
            finals[place] = self.observe(final)
        return self.observe(observations), rewards

    def observe(self, observations: Any) -> Any:
        """What ``reset`` or ``step`` made of the latest observations. Nothing is learnt."""
        return observations


class Adapter:
    """A wrapper, of any API, whose work is done by a transform."""

    #: Any kind of Transform. Each subclass declares its own.
    _transform: Any
    _saving = Saving(keys={"transform": "_transform"})

    @property
    def _transforms(self) -> tuple[Transform, ...]:
        return (self._transform,)

    @property
    def _traits(self) -> Trait:
        return functools.reduce(operator.or_, (each.traits for each in self._transforms))


def transforms_of(layer: Any) -> tuple[Transform, ...]:
    """Those of ``layer`` itself. A subclass that never called its base's constructor has none."""
    return getattr(layer, "_transforms", ()) if Adapter in type(layer).__mro__ else ()


def with_finals(tree: Tree, change: Callable[[Any], Any], observations: Any, finals: Finals) -> Any:
    """``change`` the observations and the ``finals`` as one batch, in which those come last."""
    if not finals:
        return change(observations)
    joined = change(tree.join([observations, *(tree.row(each, None) for each in finals.values())]))
    for row, place in enumerate(finals, -len(finals)):
        finals[place] = deepcopy(tree.row(joined, row))  # A view would keep the whole batch alive.
    return tree.build([part[: -len(finals)] for part in tree.flatten(joined)])

"""Scaling observations and rewards by running statistics. Wrappers of every API own these.

An update is proposed first, which checks it and changes nothing, and is then committed. So a step
that needs several updates makes all of them or none. ``rows`` lists the env that each value of a
batch belongs to; None means every env, in order.
"""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from fastwrap import _core
from fastwrap._transforms import moments
from fastwrap._transforms.base import Finals, Masks, Transform, with_finals
from fastwrap._transforms.moments import Commit, RunningMeanStd
from fastwrap._transforms.normalize_spaces import map_scaled
from fastwrap._utils.keys import as_key, as_path, look_up, subscripts
from fastwrap._utils.spaces import Tree, float_box, shape_of
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Mask, Space


@dataclass(eq=False)
class Normalizer(Transform):
    """The statistics and the settings that both normalisers have."""

    rms: Any = None
    epsilon: float = 1e-8
    #: The largest magnitude of a result, or None for no limit.
    clip: float | None = None
    on_nonfinite: str = "raise"
    #: False freezes ``rms``.
    learns: bool = True
    #: False passes values on as they are.
    enabled: bool = True

    #: What it normalises.
    kind: ClassVar[Trait]
    state_keys: ClassVar[tuple[str, ...]] = (
        "rms",
        "epsilon",
        "clip",
        "on_nonfinite",
        "learns",
        "enabled",
    )

    def can_set(self, attribute: str) -> bool:
        return True

    @property
    def is_blank(self) -> bool:
        """Whether it scales observations, by statistics that have seen none."""
        if self.kind is not Trait.NORMALIZES_OBSERVATIONS or not self.enabled:
            return False
        each = self.rms.values() if isinstance(self.rms, dict) else [self.rms]
        return all(
            getattr(x, "count", 1) < 1 and not np.any(x.mean) and np.all(x.var == 1) for x in each
        )


class ObservationNormalizer(Normalizer):
    """Centres and scales. ``rms`` is a RunningMeanStd, or a dict of them by name or path.

    Every observation counts once in the statistics, an episode's last included.
    """

    kind = traits = Trait.NORMALIZES_OBSERVATIONS

    def can_set(self, attribute: str) -> bool:
        """Once it gives a wrapper its space, it cannot be switched off."""
        return attribute != "enabled" or self.space is None

    def fit(self, space: Space) -> None:
        self._tree, limit = Tree(space), self.clip or np.inf
        self.space = map_scaled(space, self.rms, lambda leaf: float_box(shape_of(leaf), limit))

    def reset(self, observations: Any, mask: Mask) -> Any:
        return self.learn_and_scale(observations, None, mask)

    def step(
        self, observations: Any, rewards: Array, masks: Masks, finals: Finals
    ) -> tuple[Any, Array]:
        if not finals:
            return self.learn_and_scale(observations, masks.rows, masks.real), rewards
        rows = masks.envs(np.array([*range(len(rewards)), *finals]))
        change = partial(self.learn_and_scale, rows=rows, counted=masks.real)
        return with_finals(self._tree, change, observations, finals), rewards

    def observe(self, observations: Any) -> Any:
        return self.scale(observations) if self.enabled else observations

    def learn_and_scale(
        self, batch: Any, rows: Array | None = None, counted: Mask | None = None
    ) -> Any:
        self.update(batch, counted, rows)
        return self.observe(batch)

    def update(self, batch: Any, counted: Mask | None = None, rows: Array | None = None) -> None:
        """Learn from the ``counted`` observations (default: all), under every key or under none."""
        if not self.learns:
            return
        if type(self.rms) is not dict:
            moments.propose(self.rms, batch, counted, self.on_nonfinite, "observation", rows)()
            return
        commits = []
        for key, rms in self.rms.items():
            what, part = f"observation{subscripts(as_path(key, batch))}", look_up(batch, key)
            commits.append(moments.propose(rms, part, counted, self.on_nonfinite, what, rows))
        for commit in commits:
            commit()

    def scale(self, values: Any, rms: Any = None) -> Any:
        """With any leading axes, as float32. One entry of a Dict comes with its ``rms``."""
        if rms is None and type(rms := self.rms) is dict:
            return by_key(self.scale, values, rms)
        clip = math.inf if self.clip is None else self.clip
        return _core.standardize(values, rms.mean, rms.var, self.epsilon, clip)

    def unscale(self, values: Array, rms: RunningMeanStd) -> Any:
        return values * np.sqrt(rms.var + self.epsilon) + rms.mean


def by_key(
    change: Callable[[Any, Any], Any], value: Any, rms: dict[Any, Any], path: tuple[Any, ...] = ()
) -> Any:
    """``change(entry, its statistics)`` for the entries that have some. The rest are copied."""
    if (key := as_key(path)) in rms:
        return change(value, rms[key])
    if not isinstance(value, Mapping):
        return copy.deepcopy(value)
    return {name: by_key(change, part, rms, (*path, name)) for name, part in value.items()}


@dataclass(eq=False)
class RewardNormalizer(Normalizer):
    """Divides rewards by the deviation of each env's discounted return."""

    rms: Any = field(default_factory=RunningMeanStd)
    gamma: float = 0.99
    returns: Array = field(default_factory=partial(np.zeros, 1))

    kind = Trait.NORMALIZES_REWARDS
    state_keys = (*Normalizer.state_keys, "gamma", "returns")

    @property
    def traits(self) -> Trait:
        return self.kind | Trait.CHANGES_REWARDS.when(self.enabled)

    def forget(self, envs: Any) -> None:
        self.returns[envs] = 0

    def step(
        self, observations: Any, rewards: Array, masks: Masks, finals: Finals
    ) -> tuple[Any, Array]:
        try:
            self.propose(rewards, masks.terminated, masks.acted, masks.rows)()
        finally:
            if masks.restarted:
                self.forget(masks.envs(masks.restarted))
        return observations, self.scale(rewards) if self.enabled else rewards

    def propose(
        self,
        rewards: Array,
        forget: Mask | None = None,
        acted: Mask | None = None,
        rows: Array | None = None,
    ) -> Commit:
        """The update that adds ``rewards`` to the returns, and those to the statistics.

        Only the envs that ``acted`` (default: all) count. Where ``forget`` is set, history is
        dropped before the reward is added. The masks have one flag for each reward.
        """
        if self.on_nonfinite == "skip":
            acted = np.isfinite(rewards) if acted is None else acted & np.isfinite(rewards)
        returns = _core.discount(self.returns, rewards, self.gamma, forget, acted, rows)
        learn = None
        if self.learns:
            learn = moments.propose(self.rms, returns, acted, self.on_nonfinite, "reward", rows)

        def commit() -> None:
            if learn is not None:
                learn()
            if rows is None:
                self.returns = returns
            else:
                self.returns[rows] = returns

        return commit

    def scale(self, rewards: Array, wide: bool = True) -> Array:
        """As float64 if ``wide``, and otherwise as float32."""
        clip = math.inf if self.clip is None else self.clip
        return _core.scale_rewards(rewards, self.rms.var, self.epsilon, clip, wide)

    def unscale(self, rewards: Array) -> Any:
        return rewards * np.sqrt(self.rms.var + self.epsilon)

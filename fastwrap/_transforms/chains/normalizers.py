"""Reaching every normaliser in a pipeline, whoever wrote it and wherever it runs."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from fastwrap._transforms.chains import reading
from fastwrap._utils.layers import layers, own_attribute
from fastwrap._utils.traits import NORMALIZES, Trait

OBSERVATIONS, REWARDS = Trait.NORMALIZES_OBSERVATIONS, Trait.NORMALIZES_REWARDS

#: What a normaliser of each kind holds, under VecNormalize's names: its statistics, whether it is
#: switched on, and its settings.
KEYS = {
    OBSERVATIONS: ("obs_rms", "norm_obs", "clip_obs", "epsilon", "on_nonfinite"),
    REWARDS: ("ret_rms", "norm_reward", "clip_reward", "gamma", "epsilon", "on_nonfinite"),
}
# The attributes that may stand for one of those, in order of preference.
_SPELLINGS = {
    "ret_rms": ("_ret_rms", "ret_rms", "return_rms"),
    "clip_obs": ("clip_obs", "clip"),
    "clip_reward": ("clip_reward", "clip"),
    "learns": ("_update_running_mean", "update_running_mean", "training"),
}


class Switch(Protocol):
    """What can be done with a normaliser that may be in another process."""

    learns: bool

    @property
    def is_blank(self) -> bool:
        """Whether it scales observations, by statistics that have seen none."""


class Normalizer:
    """One kind of normalising by one layer, under the same names for every library's."""

    def __init__(self, layer: Any, kind: Trait) -> None:
        self.layer, self.kind = layer, kind

    @property
    def rms(self) -> Any:
        """A RunningMeanStd, a dict of them, or None."""
        return self.get(KEYS[self.kind][0])

    @rms.setter
    def rms(self, rms: Any) -> None:
        setattr(self.layer, self.attribute(key := KEYS[self.kind][0]) or key, rms)

    @property
    def learns(self) -> bool:
        return bool(self.get("learns", True))

    @learns.setter
    def learns(self, value: bool) -> None:
        self.set("learns", value)

    @property
    def is_blank(self) -> bool:
        if self.kind is not OBSERVATIONS or not self.get("norm_obs", True):
            return False
        each = self.rms.values() if isinstance(self.rms, dict) else [self.rms]
        return all(getattr(rms, "count", 1) < 1 and not np.any(rms.mean) for rms in each)

    def attribute(self, key: str) -> str | None:
        """The layer's own name for ``key``, if it has that."""
        layer = self.layer
        for name in _SPELLINGS.get(key, (key,)):
            # On the class, ``training`` is the switch of a whole chain.
            if name in vars(layer) or (name != "training" and hasattr(type(layer), name)):
                return name
        return None

    def get(self, key: str, default: Any = None) -> Any:
        name = self.attribute(key)
        return default if name is None else own_attribute(self.layer, name)

    def set(self, key: str, value: Any) -> None:
        """A layer that has no such setting stays as it is."""
        if name := self.attribute(key):
            setattr(self.layer, name, value)


def normalizers_of(layer: Any) -> list[Normalizer]:
    traits = reading.traits_of(layer)
    return [Normalizer(layer, kind) for kind in KEYS if kind in traits]


def normalizers(env: Any) -> list[Normalizer]:
    """Those among the layers of ``env``, outermost first. Those inside a batch's envs are not."""
    return [each for layer in layers(env) for each in normalizers_of(layer)]


def switches(env: Any) -> list[Switch]:
    """Every normaliser in ``env``, also inside each env of a batch."""
    return [*normalizers(env), *switches_inside(env)]


def switches_inside(env: Any) -> list[Switch]:
    """The normalisers inside each env of a batch."""
    *_, base = layers(env)
    found: list[Switch] = []
    if envs := reading.local_envs(base):
        found += [each for one in envs for each in normalizers(one)]
    elif schedule := reading.schedule_of(base):
        for env_id, description in enumerate(schedule.engine.descriptions):
            kinds = [kind for layer in description.chain for kind in KEYS if kind in layer.traits]
            found += [_InWorker(schedule.engine, env_id, place) for place in range(len(kinds))]
    elif any(reading.has(chain, NORMALIZES) for chain in reading.chains_inside(base)):
        found.append(_InPeersWorkers(base))
    return found


def set_learning(env: Any, learns: bool) -> None:
    for switch in switches(env):
        switch.learns = learns


@contextmanager
def frozen(env: Any) -> Iterator[None]:
    """No normaliser in ``env`` learns inside this block."""
    before = {switch: switch.learns for switch in switches(env)}
    try:
        for switch in before:
            switch.learns = False
        warn_if_blank(before)
        yield
    finally:
        for switch, learns in before.items():
            switch.learns = learns


def warn_if_blank(found: Iterable[Switch]) -> None:
    """For when these normalisers are about to scale observations."""
    if any(not each.learns and each.is_blank for each in found):
        warnings.warn(
            "a frozen normaliser has seen no data, so a trained policy gets other observations "
            "than it knows. Load the statistics that it was trained with, as with "
            "fastwrap.make(..., statistics=...), or pass norm_obs=False if it had none. Those of a "
            "normaliser inside each env are in no saved state; normalise the batch instead",
            stacklevel=1,  # So that it is shown once, whoever notices.
        )


class _InWorker:
    def __init__(self, engine: Any, env_id: int, place: int) -> None:
        self._engine, self._env_id, self._place = engine, env_id, place

    @property
    def learns(self) -> bool:
        return self._call("get_switch", "learns")

    @learns.setter
    def learns(self, value: bool) -> None:
        if self._engine.is_usable:  # An error in restoring it would hide the one that broke them.
            self._call("set_switch", "learns", value)

    @property
    def is_blank(self) -> bool:
        return self._call("get_switch", "is_blank")

    def _call(self, command: str, *arguments: Any) -> bool:
        call = self._engine.send_call(command, [self._env_id], [(self._place, *arguments)])
        return bool(self._engine.results_of(call)[0])


class _InPeersWorkers:
    """An attribute that is set there reaches only the outermost wrapper that has it."""

    is_blank = False

    def __init__(self, base: Any) -> None:
        self._base = base

    @property
    def learns(self) -> bool:
        name = "update_running_mean"
        if not all(reading.call_in_peers_workers(self._base, "has_wrapper_attr", name)):
            return True
        return any(reading.call_in_peers_workers(self._base, "get_wrapper_attr", name))

    @learns.setter
    def learns(self, value: bool) -> None:
        reading.call_in_peers_workers(self._base, "set_wrapper_attr", "update_running_mean", value)
        (chain,) = reading.chains_inside(self._base)
        if not value and all(reading.has(chain, kind) for kind in KEYS):
            warnings.warn(
                f"{type(self._base).__name__} can freeze only the outermost normaliser in each "
                "env, so the other goes on learning. Use fastwrap's class of that name",
                stacklevel=1,
            )

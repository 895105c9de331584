"""Reaching every normaliser in a pipeline, whoever wrote it and wherever it runs."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, Protocol

from fastwrap._transforms.base import transforms_of
from fastwrap._transforms.chains import reading
from fastwrap._transforms.normalize import Normalizer
from fastwrap._utils.layers import assembly_of, layers, own_attribute
from fastwrap._utils.traits import NORMALIZES, Trait

OBSERVATIONS, REWARDS = Trait.NORMALIZES_OBSERVATIONS, Trait.NORMALIZES_REWARDS

#: By VecNormalize's names, which saved states use too, the attributes of a normaliser of each kind.
#: The statistics come first, and the switch second.
_SHARED = {"epsilon": "epsilon", "on_nonfinite": "on_nonfinite"}
KEYS = {
    OBSERVATIONS: {"obs_rms": "rms", "norm_obs": "enabled", "clip_obs": "clip", **_SHARED},
    REWARDS: {"ret_rms": "rms", "norm_reward": "enabled", "clip_reward": "clip", "gamma": "gamma"}
    | _SHARED,
}


class Switch(Protocol):
    """What can be done with a normaliser that may be in another process."""

    learns: bool

    @property
    def is_blank(self) -> bool:
        """Whether it scales observations, by statistics that have seen none."""


class _Spelled:
    """An attribute that a peer's layer has under one of several names, or lacks."""

    def __init__(self, default: Any, *names: str, of_rewards: tuple[str, ...] = ()) -> None:
        self._default, self._names = default, {OBSERVATIONS: names, REWARDS: of_rewards or names}

    def __get__(self, view: Any, _owner: type) -> Any:
        return own_attribute(view.layer, name) if (name := self.name_in(view)) else self._default

    def __set__(self, view: Any, value: Any) -> None:
        if name := self.name_in(view):
            setattr(view.layer, name, value)

    def name_in(self, view: Any) -> str | None:
        return next((name for name in self._names[view.kind] if has_own(view.layer, name)), None)


class _PeersNormalizer(Normalizer):
    """One kind of normalising by another library's layer. A setting that it lacks is ignored."""

    def __init__(self, layer: Any, kind: Trait) -> None:
        vars(self).update(layer=layer, kind=kind)

    rms: Any = _Spelled(None, "obs_rms", of_rewards=("ret_rms", "return_rms"))
    enabled: Any = _Spelled(True, "norm_obs", of_rewards=("norm_reward",))
    clip: Any = _Spelled(None, "clip_obs", "clip", of_rewards=("clip_reward", "clip"))
    learns: Any = _Spelled(True, "_update_running_mean", "update_running_mean", "training")
    gamma: Any = _Spelled(None, "gamma")
    epsilon: Any = _Spelled(None, "epsilon")
    on_nonfinite: Any = _Spelled(None, "on_nonfinite")

    def can_set(self, attribute: str) -> bool:
        return vars(_PeersNormalizer)[attribute].name_in(self) is not None


def has_own(layer: Any, name: str) -> bool:
    """On a class of ours, ``training`` is the switch of a whole chain."""
    return name in vars(layer) or (name != "training" and hasattr(type(layer), name))


def normalizers_of(layer: Any) -> list[Normalizer]:
    if transforms := transforms_of(layer):
        return [each for each in transforms if isinstance(each, Normalizer)]
    traits = reading.traits_of(layer)
    return [_PeersNormalizer(layer, kind) for kind in KEYS if kind in traits]


def normalizers(env: Any) -> list[Normalizer]:
    """Those among the layers of ``env``, outermost first. Those inside a batch's envs are not."""
    return [each for layer in layers(env) for each in normalizers_of(layer)]


def is_from_make(layer: Any) -> bool:
    """Whether ``make`` put this normaliser there. Its switch is then that of the whole pipeline."""
    assembly = assembly_of(layer)
    return assembly is not None and any(x in assembly.transforms for x in transforms_of(layer))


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
    for switch in reversed(switches(env)):  # Only the innermost may refuse.
        switch.learns = learns


@contextmanager
def frozen(env: Any) -> Iterator[None]:
    """No normaliser in ``env`` learns inside this block."""
    before = {switch: switch.learns for switch in switches(env)}
    try:
        for switch in before:
            switch.learns = False
        check_has_data(before)
        check_not_twice(env, filter(is_from_make, layers(env)))
        yield
    finally:
        for switch, learns in before.items():
            if learns:
                switch.learns = learns


def check_has_data(found: Iterable[Switch]) -> None:
    """For when these normalisers are about to scale observations."""
    if any(not each.learns and each.is_blank for each in found):
        raise ValueError(
            "a frozen normaliser has seen no data, so a trained policy would get other "
            "observations than it knows. Load the statistics that it was trained with, as with "
            "fastwrap.make(..., statistics=...), or do not normalise if it had none. Those of a "
            "normaliser inside each env are in no saved state; normalise the batch instead"
        )


def check_not_twice(env: Any, suspects: Iterable[Any]) -> None:
    """``suspects`` are the layers of ``env`` that the user may not know to be normalisers."""
    inner = list(suspects)
    kinds = {each.kind for layer in inner for each in normalizers_of(layer) if each.enabled}
    for layer in takewhile(lambda layer: inner and layer is not inner[0], layers(env)):
        if any(each.enabled and each.kind in kinds for each in normalizers_of(layer)):
            raise ValueError(
                "this env has a normaliser already, so it would be normalised twice. Give "
                "fastwrap.make the saved statistics as statistics=, or leave out normalize=True"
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
        (chain,) = reading.chains_inside(self._base)
        if not value and all(reading.has(chain, kind) for kind in KEYS):
            raise ValueError(
                f"{type(self._base).__name__} can freeze only the outermost normaliser in each "
                "env, so the other would go on learning. Use fastwrap's class of that name"
            )
        reading.call_in_peers_workers(self._base, "set_wrapper_attr", "update_running_mean", value)

"""Saving, restoring and freezing all the normalisers in a chain of wrappers, from any layer."""

import warnings
from collections import Counter
from collections.abc import Container
from typing import Any

import numpy as np

from fastwrap._layers import layers, own_attribute
from fastwrap._statistics.state import NO_OBS_RMS, check_has_statistics, parse
from fastwrap._transforms import moments
from fastwrap._transforms.normalize import statistics_of

#: By the name of a normaliser's class, in any library, the attribute that freezes it.
_SWITCHES = {
    "VecNormalize": "training",
    "NormalizeObservation": "update_running_mean",
    "NormalizeReward": "update_running_mean",
}
#: By the name of a vector normaliser's class, its attributes and VecNormalize's names for them.
_SETTINGS = {
    "NormalizeObservation": {"clip": "clip_obs", "epsilon": "epsilon"},
    "NormalizeReward": {"clip": "clip_reward", "epsilon": "epsilon", "gamma": "gamma"},
}


def normalizers_by_kind(env: Any) -> dict[str, list[Any]]:
    """The normalisers in ``env``, of any API, outermost first and by the name of their class."""
    return {
        kind: [
            layer
            for layer in layers(env)
            if any(cls.__name__ == kind for cls in type(layer).__mro__)
        ]
        for kind in _SWITCHES
    }


def switches(env: Any) -> list[tuple[Any, str]]:
    """For each normaliser in ``env``, the object and the attribute that freeze it and no other."""
    found = []
    for kind, normalizers in normalizers_by_kind(env).items():
        for layer in normalizers:
            own = own_attribute(layer, "_normalizer")
            found.append((own, "learns") if hasattr(own, "learns") else (layer, _SWITCHES[kind]))
    return found


def warn_if_normalized_twice(wrapper: Any) -> None:
    """Warn if the VecNormalize ``wrapper`` scales what another one inside has scaled."""
    for inner in normalizers_by_kind(wrapper.venv)["VecNormalize"]:
        if (wrapper.norm_obs and inner.norm_obs) or (wrapper.norm_reward and inner.norm_reward):
            warnings.warn(
                "this env has a VecNormalize already, so it is now normalised twice. To give "
                "fastwrap.make's env saved statistics, pass statistics= to make",
                stacklevel=4,
            )


class _Freezing:
    @property
    def training(self) -> bool:
        """Whether the normalisers learn. Assigning False freezes them all."""
        if found := switches(self):
            return all(getattr(owner, name) for owner, name in found)
        return bool(vars(self).get("_training", True))

    @training.setter
    def training(self, value: bool) -> None:
        vars(self)["_training"] = value
        for owner, name in switches(self):
            setattr(owner, name, value)


class VectorChain(_Freezing):
    """For a Gymnasium vector env, whose observations and rewards have a normaliser each."""

    def state_dict(self) -> dict[str, Any]:
        """The statistics of every normaliser, as built-in types fit for JSON or a checkpoint."""
        plain = {key: moments.to_plain(rms) for key, rms in _statistics(self).items()}
        return {"format": moments.STATE_FORMAT, **plain}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what ``state_dict`` gave. On ValueError nothing has changed.

        Parameters
        ----------
        state
            If it lacks some of the normalisers, they stay as they are, with a warning.
            A VecNormalize's state also brings its limits, ``epsilon`` and ``gamma``.
        """
        moments.check_format(state)
        if "clip_obs" not in state:
            _load_statistics(self, state)
            return
        load_vec_normalize(self, state)
        found = normalizers_by_kind(self)
        for switch, kind in zip(("norm_obs", "norm_reward"), _SETTINGS, strict=True):
            if found[kind] and not state[switch]:
                warnings.warn(
                    f"the state was saved with {switch}=False, but this env's {kind} goes on "
                    f"scaling; build the env with {switch}=False too",
                    stacklevel=2,
                )


def load_vec_normalize(env: Any, state: dict[str, Any], kept: Container[str] = ()) -> None:
    """Give a vector env a VecNormalize's statistics, and its settings but for those ``kept``."""
    by_key = parse(state)["norm_obs_keys"] is not None
    if state.get("obs_rms") is None and "obs_rms" in _statistics(env):
        raise ValueError(
            "the statistics are of a Dict, but the env's observations are not"
            if by_key
            else NO_OBS_RMS
        )
    _load_statistics(env, {**state, "return_rms": state["ret_rms"]})
    found = normalizers_by_kind(env)
    for kind, settings in _SETTINGS.items():
        for layer in found[kind]:
            for attribute, name in settings.items():
                if name not in kept:
                    setattr(layer, attribute, state[name])


class VecEnvChain(_Freezing):
    """For a VecEnv, where one VecNormalize holds it all.

    These names only stand in for those of a layer further in, so they hide nothing.
    """

    def state_dict(self) -> dict[str, Any]:
        """The state of the VecNormalize inside. If there is none, it holds only ``format``."""
        method = _inner_method(self, "state_dict")
        return {"format": moments.STATE_FORMAT} if method is None else method()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what ``state_dict`` gave. On ValueError nothing has changed.

        Parameters
        ----------
        state
            Statistics are refused if there is no normaliser to take them.
        """
        method = _inner_method(self, "load_state_dict")
        if method is None:
            moments.check_format(state)
            _check_is_empty(state)
        else:
            method(state)

    @property
    def training(self) -> bool:
        """Whether the normalisers learn. Assigning False freezes them all."""
        own = (vars(layer) for layer in layers(self) if hasattr(layer, "__dict__"))
        return next((each["training"] for each in own if "training" in each), super().training)

    @training.setter
    def training(self, value: bool) -> None:
        if type(self).__module__.startswith("fastwrap."):
            _Freezing.training.__set__(self, value)  # type: ignore[attr-defined]
        else:  # A wrapper that was written for SB3 means a switch of its own.
            vars(self)["training"] = value


def stands_in(layer: Any, name: str) -> bool:
    """Whether ``layer`` has ``name`` only as a VecEnvChain."""
    inherited = vars(VecEnvChain).get(name)
    is_inherited = inherited is not None and getattr(type(layer), name, None) is inherited
    return is_inherited and name not in vars(layer)


def _inner_method(venv: Any, name: str) -> Any:
    for layer in list(layers(venv))[1:]:
        if not stands_in(layer, name) and (method := own_attribute(layer, name)):
            return method
        if statistics_of(layer):
            raise TypeError(f"{type(layer).__name__} has no {name}; use fastwrap's in its place")
    return None


def _statistics(env: Any) -> dict[str, Any]:
    """Each RunningMeanStd by its attribute. One that repeats a name further out gets a number."""
    found: dict[str, Any] = {}
    seen: Counter[str] = Counter()
    for layer in layers(env):
        for name, rms in statistics_of(layer).items():
            seen[name] += 1
            key = name if seen[name] == 1 else f"{name}_{seen[name]}"
            by_key = isinstance(rms, dict)
            found |= {f"{key}[{part}]": rms[part] for part in rms} if by_key else {key: rms}
    return found


def _load_statistics(env: Any, state: dict[str, Any]) -> None:
    current = _statistics(env)
    if not current:
        _check_is_empty(state)
        return
    check_has_statistics(state)
    loaded = {
        key: moments.from_plain(state[key], np.shape(rms.mean))
        for key, rms in current.items()
        if key in state
    }
    missing = " or ".join(key for key in current if key not in loaded)
    if not loaded:
        raise ValueError(f"the state has no {missing}: it is another wrapper's")
    if missing:
        warnings.warn(f"the state has no {missing}, which stays as it is", stacklevel=3)
    for key, rms in loaded.items():
        current[key].mean, current[key].var, current[key].count = moments.moments_of(rms)


def _check_is_empty(state: dict[str, Any]) -> None:
    if len(state) > 1:
        raise ValueError("this env has no normaliser to take the statistics")

"""Saving, restoring and freezing all the normalisers in a chain of wrappers, from any layer."""

import warnings
from collections import Counter
from typing import Any

import numpy as np

from fastwrap._layers import layers, own_attribute
from fastwrap._transforms import moments
from fastwrap._transforms.normalize import statistics_of

#: By the name of a normaliser's class, in any library, the attribute that freezes it.
_SWITCHES = {
    "VecNormalize": "training",
    "NormalizeObservation": "update_running_mean",
    "NormalizeReward": "update_running_mean",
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
            own = vars(layer).get("_normalizer")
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
        """
        moments.check_format(state)
        current = _statistics(self)
        if not current:
            _check_is_empty(state)
            return
        loaded = {
            key: moments.from_plain(state[key], np.shape(rms.mean))
            for key, rms in current.items()
            if key in state
        }
        missing = " or ".join(key for key in current if key not in loaded)
        if not loaded:
            raise ValueError(f"the state has no {missing}: it is another wrapper's")
        if missing:
            warnings.warn(f"the state has no {missing}, which stays as it is", stacklevel=2)
        for key, rms in loaded.items():
            current[key].mean, current[key].var, current[key].count = moments.moments_of(rms)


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


def _check_is_empty(state: dict[str, Any]) -> None:
    if len(state) > 1:
        raise ValueError("this env has no normaliser to take the statistics")

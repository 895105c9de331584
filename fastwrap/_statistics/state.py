"""VecNormalize's state as plain data."""

import math
from typing import Any

from fastwrap._checks import fraction, not_negative, one_of
from fastwrap._layers import own_attribute
from fastwrap._transforms import moments

NUMBERS = ("clip_obs", "clip_reward", "gamma", "epsilon")
SWITCHES = ("training", "norm_obs", "norm_reward")
NO_OBS_RMS = (
    "the state has no statistics of observations, as when it is saved with norm_obs=False; "
    "build this env with norm_obs=False too"
)


def capture(wrapper: Any) -> dict[str, Any]:
    """The state of a VecNormalize."""
    obs_rms = own_attribute(wrapper, "obs_rms")
    by_key = isinstance(obs_rms, dict)
    return {
        "format": moments.STATE_FORMAT,
        **{name: float(clip_as_number(name, getattr(wrapper, name))) for name in NUMBERS},
        **{name: bool(getattr(wrapper, name)) for name in SWITCHES},
        "on_nonfinite": wrapper.on_nonfinite,
        "ret_rms": moments.to_plain(wrapper._rewards.rms),
        "obs_rms": None if obs_rms is None or by_key else moments.to_plain(obs_rms),
        "obs_rms_by_key": map_values(moments.to_plain, obs_rms) if by_key else None,
        **({"keep_integer_space": True} if wrapper.keep_integer_space else {}),
    }


def parse(state: Any) -> dict[str, Any]:
    """The attributes that a state from anywhere stands for. Raises ValueError."""
    moments.check_format(state)
    check_has_statistics(state)
    if state.keys() & {"obs_rms", "return_rms"} and state.keys().isdisjoint(NUMBERS + SWITCHES):
        raise ValueError("the state is a vector env's or a single env's, not a VecNormalize's")
    for name, kinds in [(n, (int, float)) for n in NUMBERS] + [(n, (bool, int)) for n in SWITCHES]:
        value = state.get(name)
        if type(value) not in kinds or (abs(value) > 1e308 and value != math.inf):
            raise ValueError(f"the setting {name} is missing or damaged")
    if not 0 <= state["epsilon"] < math.inf:
        raise ValueError(f"epsilon must be finite, and zero or more; got {state['epsilon']}")
    on_nonfinite = state.get("on_nonfinite")
    attributes: dict[str, Any] = {
        **{name: bool(state[name]) for name in SWITCHES},
        "clip_obs": not_negative("clip_obs", state["clip_obs"]),
        "clip_reward": not_negative("clip_reward", state["clip_reward"]),
        "gamma": fraction("gamma", state["gamma"]),
        "epsilon": state["epsilon"],
        "on_nonfinite": one_of(
            "on_nonfinite", on_nonfinite if isinstance(on_nonfinite, str) else None, "raise", "skip"
        ),
        "ret_rms": moments.from_plain(state.get("ret_rms"), ()),
        "norm_obs_keys": None,
    }
    if state.get("keep_integer_space") is True:
        attributes["keep_integer_space"] = True
    by_key = state.get("obs_rms_by_key")
    if isinstance(by_key, dict):
        attributes["obs_rms"] = map_values(moments.from_plain, by_key)
        attributes["norm_obs_keys"] = list(by_key)
    elif state.get("obs_rms") is not None:
        attributes["obs_rms"] = moments.from_plain(state["obs_rms"])
    elif attributes["norm_obs"]:
        raise ValueError(NO_OBS_RMS)
    return attributes


def check_has_statistics(state: dict[str, Any]) -> None:
    if len(state) == 1:
        raise ValueError(
            "the state holds no statistics, as the run that saved it had no normaliser; build "
            'this env as that one was, with pipeline="raw" or norm_obs=False, norm_reward=False'
        )


def clip_as_number(name: str, value: Any) -> Any:
    """A setting's value, with infinity for a limit of None."""
    return math.inf if value is None and name.startswith("clip") else value


def map_values(change: Any, mapping: Any) -> dict[Any, Any]:
    return {key: change(value) for key, value in mapping.items()}

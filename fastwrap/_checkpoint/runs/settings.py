"""What makes a run the run that it is, as text, so that another's checkpoint can be refused."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastwrap._checkpoint.runs.folder import Checkpoint
from fastwrap._checkpoint.snapshots.classes import ATOMS, form_of
from fastwrap._checkpoint.snapshots.given import given_data, given_to_envs
from fastwrap._checkpoint.snapshots.identity import arguments_in, arguments_of, difference
from fastwrap._transforms.chains.reading import local_envs, schedule_of
from fastwrap._utils.errors import NORMALIZE_AGAIN
from fastwrap._utils.layers import layers

# They change no weight, or are compared in another way.
_FREE = {"self", "env", "eval_env", "policy", "verbose", "tensorboard_log", "device"}
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")
_NORMALIZER = ("norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon")
_COUNTERS = ("n_calls", "num_timesteps", "verbose")
_CALLBACKS = "the callbacks"
_CHILDREN = ("callback", "callback_on_new_best")


def settings_of(model: Any, total_timesteps: int, callback: Any) -> dict[str, str]:
    """Call it before training, which may change some."""
    shapes = [tuple(each.shape) for each in model.policy.parameters()]
    settings = {
        "algorithm": type(model).__name__,
        "total_timesteps": total_timesteps,
        "n_envs": model.n_envs,
        "policy": f"{type(model.policy).__name__} with weights of shapes {shapes}",
        **_arguments(model),
    }
    for name in _SCHEDULES:
        if callable(schedule := settings.get(name)):
            settings[name] = [float(schedule(left)) for left in (1.0, 0.7, 0.3, 0.0)]
    if noise := settings.get("action_noise"):  # Training gives each env a copy.
        settings["action_noise"] = getattr(noise, "base_noise", noise)
    if (normalizer := model.get_vec_normalize_env()) is not None:
        settings |= {f"env's {name}": getattr(normalizer, name, None) for name in _NORMALIZER}
    for place, each in enumerate(
        (x for x in _callbacks(callback) if not hasattr(x, "callbacks")), 1
    ):
        settings[f"callback {place}"] = f"{type(each).__name__} with {_numeric_arguments(each)}"
    return {name: _as_text(value) for name, value in settings.items()}


def check_same_run(
    path: Path, saved: Checkpoint, settings: dict[str, str], arguments: dict[str, str]
) -> None:
    """A run may get longer, and one that a callback has stopped may get other callbacks."""

    def compared(each: dict[str, str]) -> dict[str, str]:
        return {
            k: x for k, x in each.items() if not (saved.was_stopped and k.startswith("callback "))
        }

    total = max(saved.total_timesteps, int(settings["total_timesteps"]))
    before = saved.settings | {"total_timesteps": str(total)}
    if differs := difference(compared(before), compared(settings)):
        cure = ". Use a new folder" + NORMALIZE_AGAIN * differs.startswith("its env's ")
        raise ValueError(f"{path} is of another run: {differs}{cure}")
    if saved.env_arguments and (differs := difference(saved.env_arguments, arguments)):
        raise ValueError(
            f"the env is not built as that of {path} was: {differs}. Build it as before, or use a "
            "new folder. If it draws that value as it is built, give the value or seed the draw"
        )


def callbacks_by_key(callback: Any) -> dict[str, Any]:
    """Each callback in a tree of them, by what it is. Call it before training."""
    found: dict[str, Any] = {}
    for each in _callbacks(callback):
        counts = {k: x for k, x in vars(each).items() if isinstance(x, int) and k not in _COUNTERS}
        key = f"{type(each).__name__} with {_as_text(counts | _numeric_arguments(each))}"
        while key in found:
            key += " again"
        found[key] = each
    return found


def env_arguments(venv: Any) -> dict[str, str]:
    """What the wrappers and envs of a batch were built with, as far as their attributes show it."""
    *_, base = layers(venv)
    if schedule := schedule_of(base):
        each = schedule.call("arguments", None)
    else:
        each = list(map(arguments_in, local_envs(base)))
    found: dict[str, list[str]] = {}
    for arguments in (arguments_in(venv), *each):
        for name, value in arguments.items():
            found.setdefault(name, []).append(value)
    return {name: " or ".join(sorted(set(values))) for name, values in found.items()}


def given_to_run(venv: Any, callbacks: Mapping[str, Any], only: Any = None) -> dict[str, str]:
    """By attribute, a fingerprint of the data that the user's envs and callbacks were built with.

    With ``only``, an earlier result, it is that without what has changed since.
    """
    names = only if only is None else {key.partition(" ")[0] for key in only}
    owners = {"the batch": list(layers(venv)), _CALLBACKS: list(callbacks.values())}
    found = dict(zip(owners, given_data(list(owners.values()), names), strict=True))
    others = {f"{key}'s env": getattr(x, "eval_env", None) for key, x in callbacks.items()}
    for label, batch in {"env": venv, **others}.items():
        if batch is not None:
            *_, base = layers(batch)
            if schedule := schedule_of(base):
                each = schedule.call("given", None, names)
            else:
                each = given_to_envs(local_envs(base), names)
            found |= {f"{label} {number}": given for number, given in enumerate(each)}
    now = {f"{name} in {owner}": x for owner, given in found.items() for name, x in given.items()}
    return now if only is None else dict(only.items() & now.items())


def check_same_data(path: Path, checkpoint: Checkpoint, given: dict[str, str]) -> dict[str, str]:
    """Returns the data of the run from now on. One that was stopped may get other callbacks."""
    saved = given if checkpoint.given is None else checkpoint.given
    if checkpoint.was_stopped:
        saved = {key: x for key, x in saved.items() if not key.endswith(_CALLBACKS)}
        saved |= {key: x for key, x in given.items() if key.endswith(_CALLBACKS)}
    if name := next((key for key in sorted(saved) if given.get(key, saved[key]) != saved[key]), ""):
        raise ValueError(
            f"{path} is of a run with other data: {name} is not what that run was given. Give it "
            "the same data, or use a new folder. If it is drawn as the env is built, seed the draw"
        )
    return saved


def _arguments(obj: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments_of(obj).items() if name not in _FREE}


def _numeric_arguments(callback: Any) -> dict[str, Any]:
    return {k: x for k, x in _arguments(callback).items() if isinstance(x, int | float)}


def _callbacks(callback: Any) -> Iterator[Any]:
    if hasattr(callback, "on_step"):
        if type(callback).__name__ != "CallbackList":  # That has no state.
            yield callback
        children = [getattr(callback, name, None) for name in _CHILDREN]
        for child in [*getattr(callback, "callbacks", ()), *children]:
            yield from _callbacks(child)


def _as_text(value: Any, depth: int = 4) -> str:
    """Unlike ``repr``, it has no addresses, and shows the settings of any object."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if type(value) in ATOMS:
        return str(value)
    if hasattr(value, "__qualname__") or not depth:
        return str(getattr(value, "__qualname__", type(value).__name__))
    if isinstance(value, list | tuple):
        return f"[{', '.join(_as_text(each, depth - 1) for each in value)}]"
    if isinstance(value, Mapping):
        pairs = (f"{key}: {_as_text(value[key], depth - 1)}" for key in sorted(value, key=str))
        return f"{{{', '.join(pairs)}}}"
    own = form_of(type(value)).attributes(value)
    own.pop("noise_prev", None)
    return type(value).__name__ + _as_text(own, depth - 1)

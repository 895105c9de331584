"""What can be asked of single envs. A failure in one of these leaves the batch usable."""

import hashlib
import inspect
import pickle
from collections import Counter
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from fastwrap._checkpoint.runs.outputs import restore_outputs, save_outputs
from fastwrap._checkpoint.snapshots.code import may_change_attributes
from fastwrap._checkpoint.snapshots.identity import arguments_in
from fastwrap._engine.workers.settings import own_settings
from fastwrap._transforms.chains.normalizers import normalizers
from fastwrap._utils.layers import layers
from fastwrap._utils.sb3 import find_layer
from fastwrap._utils.types import Env


class MissingAttributeError(AttributeError):
    """No layer of an env has the name asked for. That is the script's mistake, not the env's."""


def _get(env: Env, name: str) -> Any:
    try:
        return env.get_wrapper_attr(name)
    except AttributeError:
        raise MissingAttributeError(f"no layer of {env} has the attribute {name!r}") from None


def _get_or_call(env: Env, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    found = _get(env, name)
    return found(*args, **kwargs) if callable(found) else found


def _set_on_layer(env: Env, name: str, value: Any) -> None:
    """On the outermost layer that has the attribute, which ``_get`` reads, or else on the env."""
    each = (
        x for x in layers(env, "env", "gym_env") if isinstance(x, gym.Env) or hasattr(x, "spec")
    )
    owners = (x for x in each if inspect.getattr_static(x, name, _get) is not _get)
    owner = next(owners, env.unwrapped)
    getattr(type(owner), "set_wrapper_attr", setattr)(owner, name, value)  # It may pass it on.


def _render(env: Env) -> Any:
    frame: Any = env.render()
    return frame.copy() if hasattr(frame, "copy") else frame  # Some simulators reuse the array.


CALLS: dict[str, Callable[..., Any]] = {
    "get": _get,
    "has": lambda env, name: env.has_wrapper_attr(name),
    "set": setattr,
    "set_on_owner": lambda env, name, value: env.set_wrapper_attr(name, value),
    "set_on_layer": _set_on_layer,
    "method": lambda env, name, args, kwargs: _get(env, name)(*args, **kwargs),
    "get_or_call": _get_or_call,
    "is_wrapped": lambda env, key: find_layer(env, key, "env") is not None,
    "get_switch": lambda env, place, name: getattr(normalizers(env)[place], name),
    "set_switch": lambda env, place, name, value: setattr(normalizers(env)[place], name, value),
    "render": _render,
    "apply": lambda env, function: function(env),
    "settings": lambda _env: own_settings(),
    "arguments": arguments_in,
    "save_outputs": lambda env, is_last: save_outputs([env], is_last),
    "restore_outputs": lambda env, saved, phase: restore_outputs([env], saved, phase),
}

#: The commands of snapshots, which a runner's EnvSnapshots carries out.
SNAPSHOT_COMMANDS = "save", "fetch", "locate", "check_snapshot", "restore", "finish", "given"
SAVE, FETCH, LOCATE, CHECK, RESTORE, FINISH, GIVEN = SNAPSHOT_COMMANDS
#: CHECK, RESTORE and FINISH in one, for a replacement of envs that were restored from a snapshot.
RESTORE_AGAIN = "restore_again"
#: The command that gives an env the options for its automatic resets. The runner keeps those.
SET_OPTIONS = "set_options"
#: The command that makes an env keep the last frame of each episode. With the argument True, the
#: env renders as that frame, until the command comes again.
LAST_FRAME = "last_frame"
#: The commands that set one value, which is their last argument.
SETTERS = ("set", "set_on_owner", "set_on_layer", "set_switch", SET_OPTIONS)
#: The commands that call a method. Their arguments are its name, a tuple and a dict.
METHOD_CALLS = ("method", "get_or_call")

# What these methods do ends with the episode.
_OF_ONE_EPISODE = ("reset", "step", "render", "close")
_QUERY_AFTER_CALLS = 8


class ChangeDetector:
    """Tells the methods that change an env, such as ``set_level``, from those that only answer.

    A call that returns None, or whose name begins with ``set``, is made for its effect. For any
    other, the env's attributes are compared. That is too slow for every ``action_masks``, so it
    stops for a method that has changed nothing in several calls running, unless its code shows
    that it may.
    """

    def __init__(self) -> None:
        self._idle_calls: Counter[tuple[int, str]] = Counter()

    def call(self, command: str, env: Env, name: str, *arguments: Any) -> tuple[Any, bool]:
        """The result of one of ``METHOD_CALLS``, and whether that changed the env."""
        key = id(env), name
        is_query = self._idle_calls[key] >= _QUERY_AFTER_CALLS
        if is_query or name in _OF_ONE_EPISODE or not callable(_get(env, name)):
            return CALLS[command](env, name, *arguments), False
        before = _fingerprint(env)
        result = CALLS[command](env, name, *arguments)
        has_changed = result is None or name.startswith("set") or _fingerprint(env) != before
        classes: list[type] = [type(layer) for layer in layers(env, "env")]
        may_change = any(may_change_attributes(cls, name) for cls in classes)
        self._idle_calls[key] = 0 if has_changed or may_change else self._idle_calls[key] + 1
        return result, has_changed


def _fingerprint(env: Env) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    for layer in layers(env, "env"):
        for name, value in list(getattr(layer, "__dict__", {}).items()):
            try:
                digest.update(b"" if name == "env" else pickle.dumps((name, value), 5))
            except Exception:
                digest.update(str(id(value)).encode())
    return digest.digest()

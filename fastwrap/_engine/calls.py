"""What can be asked of single envs. A failure in one of these leaves the batch usable."""

from collections.abc import Callable
from typing import Any

from fastwrap._checkpoint.runs.outputs import restore_outputs, save_outputs
from fastwrap._checkpoint.snapshots.identity import arguments_in
from fastwrap._engine.settings import settings_behind
from fastwrap._transforms.chains.normalizers import normalizers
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


def _render(env: Env) -> Any:
    frame: Any = env.render()
    return frame.copy() if hasattr(frame, "copy") else frame  # Some simulators reuse the array.


CALLS: dict[str, Callable[..., Any]] = {
    "get": _get,
    "has": lambda env, name: env.has_wrapper_attr(name),
    "set": setattr,
    "set_on_owner": lambda env, name, value: env.set_wrapper_attr(name, value),
    "method": lambda env, name, args, kwargs: _get(env, name)(*args, **kwargs),
    "get_or_call": _get_or_call,
    "is_wrapped": lambda env, key: find_layer(env, key, "env") is not None,
    "get_switch": lambda env, place, name: getattr(normalizers(env)[place], name),
    "set_switch": lambda env, place, name, value: setattr(normalizers(env)[place], name, value),
    "render": _render,
    "apply": lambda env, function: function(env),
    "settings": settings_behind,
    "arguments": arguments_in,
    "save_outputs": lambda env, is_last: save_outputs([env], is_last),
    "restore_outputs": lambda env, saved, phase: restore_outputs([env], saved, phase),
}

#: The commands of snapshots, which a runner's EnvSnapshots carries out.
SNAPSHOT_COMMANDS = "save", "fetch", "locate", "check_snapshot", "restore", "finish", "given"
SAVE, FETCH, LOCATE, CHECK, RESTORE, FINISH, GIVEN = SNAPSHOT_COMMANDS
#: The command that gives an env the options for its automatic resets. The runner keeps those.
SET_OPTIONS = "set_options"
#: The command that makes an env keep the last frame of each episode. With the argument True, the
#: env renders as that frame, until the command comes again.
LAST_FRAME = "last_frame"
#: The commands that a replacement is given again. The last argument of each is the value.
SETTERS = ("set", "set_on_owner", "set_switch", SET_OPTIONS)

"""Messages as bytes, and whose fault it is when a value cannot cross."""

from typing import Any

from fastwrap import _core
from fastwrap._engine import messages
from fastwrap._engine.messages import Answered, Raised, Stepped
from fastwrap._engine.workers.pickling import Pickling

_TYPES: tuple[Any, ...] = (
    messages.Step,
    messages.Stepped,
    messages.Reset,
    messages.Call,
    messages.Unpack,
    messages.MapBuffers,
    messages.Publish,
    messages.Resume,
    messages.Close,
    messages.Answered,
    messages.Raised,
)
_FIRST_FIELD = 2  # After the number of the type, and the objects.


def codec(pickling: Pickling) -> _core.MessageCodec:
    return _core.MessageCodec(_TYPES, pickling.dumps, pickling.loads)


def check_sendable(values: list[Any], pickling: Pickling) -> None:
    try:
        _core.encode(values, pickling.dumps)
    except _core.Unsendable as error:
        raise error.as_argument_error() from error


def unsendable_result(error: _core.Unsendable, request: object, ids: list[int]) -> Raised:
    """For a value that could not be pickled, or unpickled, in a reply of the shard with ``ids``."""
    envs = getattr(request, "envs", ids)
    reply = Stepped if isinstance(request, messages.Step | messages.Reset) else Answered
    index, *path = error.path
    env, where = envs[0], "a value"
    match ("objects" if index < _FIRST_FIELD else reply._fields[index - _FIRST_FIELD]), path:
        case "results", [int(place), *keys]:
            env, where = envs[place], "a result" + _subscripts(keys)
        case "infos", [int(place), *keys]:
            env, where = envs[place], "info" + _subscripts(keys)
        case "endings", [int(env), part, *keys]:
            where = "reset info" + _subscripts(keys) if part else "an observation"
        case "objects", [int(place), *_]:
            env, where = envs[place], "an observation"
    return Raised(env, f"returned {where} that cannot be pickled: {error}", "", None, False)


def _subscripts(keys: list[object]) -> str:
    return "".join(f"[{key!r}]" for key in keys)

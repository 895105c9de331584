"""Messages as bytes, and whose fault it is when a value cannot cross."""

from typing import Any

from fastwrap import _core
from fastwrap._engine import messages
from fastwrap._engine.messages import Answered, Raised, Stepped
from fastwrap._engine.workers.pickling import Pickling

_TYPES: tuple[Any, ...] = (
    messages.Unpack,
    messages.MapBuffers,
    messages.Resume,
    messages.Reset,
    messages.Step,
    messages.Call,
    messages.Close,
    messages.Stepped,
    messages.Answered,
    messages.Raised,
)
_NUMBERS = {kind: number for number, kind in enumerate(_TYPES)}
# In (type, objects, *fields), each field has an entry for each env, and those must share nothing.
_PER_ENV_DEPTH = 2
_FIRST_FIELD = 2


def encode(message: Any, pickling: Pickling, objects: list[Any] | None = None) -> bytes:
    """``objects`` are, by env, the observations that no buffer can share. Raises Unsendable."""
    return _core.encode(
        (_NUMBERS[type(message)], objects, *message), pickling.dumps, _PER_ENV_DEPTH
    )


def decode(data: bytes, pickling: Pickling) -> tuple[Any, list[Any] | None]:
    """The message and its objects. Raises Unsendable."""
    number, objects, *fields = _core.decode(data, pickling.loads)
    return _TYPES[number]._make(fields), objects


def unsendable_argument(error: _core.Unsendable) -> TypeError:
    return TypeError(f"an argument cannot be sent to a worker: {error}")


def unsendable_result(error: _core.Unsendable, request: object, envs: list[int]) -> Raised:
    """For a value that could not be pickled, or unpickled, in the reply about ``envs``."""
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

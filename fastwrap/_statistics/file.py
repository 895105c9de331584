"""Writing VecNormalize's state to a file, and reading it from ours or SB3's."""

import os
import pickle
import secrets
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastwrap._statistics import inert_pickle
from fastwrap._statistics.inert_pickle import Instance
from fastwrap._statistics.state import NUMBERS, SWITCHES, map_values
from fastwrap._transforms import moments
from fastwrap._types import StrPath

# Protocol 2: make a fastwrap.VecNormalize without calling __init__. Its state follows.
_PROLOGUE = (
    b"\x80\x02" + pickle.GLOBAL + b"fastwrap\nVecNormalize\n" + pickle.EMPTY_TUPLE + pickle.NEWOBJ
)


def write(state: dict[str, Any], path: StrPath) -> None:
    """Replace ``path`` with a pickle of a VecNormalize, all at once or not at all."""
    body = pickle.dumps(state, 2)[2:-1]  # Without its own protocol mark and stop.
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as file:
            file.write(_PROLOGUE + body + pickle.BUILD + pickle.STOP)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def read(path: StrPath) -> dict[str, Any]:
    """The state in a file of ours or of SB3's. Raises ValueError."""
    data = Path(path).read_bytes()
    top = inert_pickle.load(data)
    if not isinstance(top, Instance) or not isinstance(top.state, dict):
        raise ValueError("it is a pickle, but not of a VecNormalize")
    state = dict(top.state)
    state.pop("attributes", None)
    if "format" not in state:
        state = _from_sb3(top)
    # A pickle can name one long list many times over.
    by_key = state.get("obs_rms_by_key")
    entries = by_key.values() if isinstance(by_key, dict) else ()
    means: list[Any] = [entry.get("mean") for entry in entries if isinstance(entry, dict)]
    if sum(len(mean) for mean in means if hasattr(mean, "__len__")) > len(data):
        raise ValueError("it claims more statistics than a file of its size can hold")
    return state


def _from_sb3(top: Instance) -> dict[str, Any]:
    theirs = top.state
    if "ret_rms" not in theirs:
        raise ValueError(f"it is a pickle of {top.name[:80]}, not of a VecNormalize")
    obs_rms = theirs.get("obs_rms")
    by_key = inert_pickle.as_mapping(obs_rms)
    if by_key is not None and isinstance(keys := theirs.get("norm_obs_keys"), list):
        wanted = {key for key in keys if isinstance(key, str | int)}
        by_key = {key: rms for key, rms in by_key.items() if key in wanted}
    return {
        "format": moments.STATE_FORMAT,
        **{name: inert_pickle.as_number(theirs.get(name)) for name in NUMBERS + SWITCHES},
        "on_nonfinite": "raise",
        "ret_rms": _sb3_moments(theirs["ret_rms"]),
        "obs_rms": None if obs_rms is None or by_key is not None else _sb3_moments(obs_rms),
        "obs_rms_by_key": None if by_key is None else map_values(_sb3_moments, by_key),
    }


def _sb3_moments(rms: Any) -> dict[str, Any]:
    if not isinstance(rms, Instance) or not isinstance(rms.state, dict):
        raise ValueError("the statistics are damaged: they are not a RunningMeanStd")
    mean, var = (inert_pickle.as_array(rms.state.get(name)) for name in ("mean", "var"))
    count = inert_pickle.as_number(rms.state.get("count"))
    return {"shape": mean.shape, "mean": mean.ravel(), "var": var.ravel(), "count": count}

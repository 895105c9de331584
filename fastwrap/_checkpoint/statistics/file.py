"""Writing VecNormalize's state to a file, and reading it from ours or SB3's."""

from pathlib import Path
from typing import Any

from fastwrap._checkpoint.statistics import inert_pickle, sb3, subclass
from fastwrap._checkpoint.statistics.inert_pickle import Instance
from fastwrap._logs.files import atomic_write
from fastwrap._utils.types import StrPath


def write(state: dict[str, Any], path: StrPath) -> None:
    """Write a pickle of our VecNormalize."""
    replace(path, inert_pickle.dump(Instance("fastwrap.VecNormalize", state=state)))


def write_for_sb3(state: dict[str, Any], wrapper: Any, path: StrPath) -> None:
    """Write a pickle of SB3's VecNormalize, which also needs the spaces of ``wrapper``."""
    replace(path, inert_pickle.dump(sb3.to_instance(state, wrapper)))


def replace(path: StrPath, data: bytes) -> None:
    """Replace ``path`` with ``data``, all at once or not at all."""
    with atomic_write(path) as file:
        file.write(data)


def read(path: StrPath) -> dict[str, Any]:
    """The state in a file of ours or of SB3's. Raises ValueError."""
    data = Path(path).read_bytes()
    top = inert_pickle.load(data)
    if not isinstance(top, Instance) or not isinstance(top.state, dict):
        raise ValueError("it is a pickle, but not of a VecNormalize")
    state = dict(top.state)
    attributes = state.pop("attributes", None)
    if "format" not in state:
        state, attributes = sb3.from_instance(top), top.state
    module, _, name = top.name.rpartition(".")
    if module.partition(".")[0] not in ("fastwrap", "stable_baselines3", "stable_baselines"):
        state[subclass.KEY] = _attributes_as_entry(name, attributes)
    # A pickle can name one long list many times over.
    by_key = state.get("obs_rms_by_key")
    entries = [*by_key.values()] if isinstance(by_key, dict) else []
    entries += by_path if isinstance(by_path := state.get("obs_rms_by_path"), list) else []
    means: list[Any] = [entry.get("mean") for entry in entries if isinstance(entry, dict)]
    if sum(len(mean) for mean in means if hasattr(mean, "__len__")) > len(data):
        raise ValueError("it claims more statistics than a file of its size can hold")
    return state


def _attributes_as_entry(name: str, attributes: Any) -> dict[str, Any]:
    """For a subclass that pickle itself wrote. Only its numbers and text are known for sure."""
    attributes = inert_pickle.as_mapping(attributes) or {}
    unread = object()
    return subclass.describe(
        name,
        {
            k: v if isinstance(v, int | float | str | None) else unread
            for k, v in attributes.items()
        },
    )

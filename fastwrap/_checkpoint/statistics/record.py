"""The one record of statistics and their settings: writing it as plain data, and reading that.

docs/reference/file-formats.md lists its keys.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from fastwrap._transforms import moments
from fastwrap._transforms.chains.normalizers import KEYS
from fastwrap._transforms.normalize import Normalizer
from fastwrap._transforms.stack import PADDINGS
from fastwrap._utils.checks import fraction, not_negative, one_of

FORMAT = 2

#: A state that has been checked, with RunningMeanStds, and each value under one name alone.
Record: TypeAlias = dict[str, Any]

#: The limit of rewards that are not normalised.
RAW_LIMIT = "raw_reward_limit"
#: What stood before an episode's first frame, if the saved env stacked frames.
PADDING = "padding"
#: What a normaliser that lacks a setting behaves as if it had.
DEFAULTS: dict[str, Any] = {
    "norm_obs": True,
    "norm_reward": True,
    "clip_obs": math.inf,
    "clip_reward": math.inf,
    "gamma": 0.99,
    "epsilon": 1e-8,
    "on_nonfinite": "raise",
}
_FLAGS = ("norm_obs", "norm_reward", "training", "keep_integer_space")
NO_OBS_RMS = (
    "the state has no statistics of observations, as when it is saved with norm_obs=False; "
    "build this env with norm_obs=False too"
)


def numbered(found: Iterable[Normalizer]) -> Iterator[tuple[Normalizer, str]]:
    """Each normaliser and the suffix of its keys, which for the first of a kind is empty."""
    seen: Counter[Any] = Counter()
    for each in found:
        seen[each.kind] += 1
        yield each, f"_{seen[each.kind]}" if seen[each.kind] > 1 else ""


def setting(normalizer: Normalizer, key: str) -> Any:
    value = getattr(normalizer, KEYS[normalizer.kind][key])
    return DEFAULTS[key] if value is None else type(DEFAULTS[key])(value)


def capture(found: list[Normalizer], **more: Any) -> dict[str, Any]:
    """The state of these normalisers, as built-in types, with those of ``more`` that are set."""
    state: dict[str, Any] = {"format": FORMAT}
    # Where the two kinds differ in a setting that they share, the rewards' gets another key.
    for each, suffix in sorted(numbered(found), key=lambda pair: pair[0].kind.value):
        name, *settings = KEYS[each.kind]
        if isinstance(rms := each.rms, dict):
            state |= _by_key_and_path(rms, suffix)
        state[name + suffix] = None if isinstance(rms, dict | None) else moments.to_plain(rms)
        for key in settings:
            if state.setdefault(key + suffix, value := setting(each, key)) != value:
                state[f"reward_{key}{suffix}"] = value
    if found:
        state = {**dict.fromkeys(("norm_obs", "norm_reward"), False), **state}
    return state | {key: value for key, value in more.items() if value is not None}


def parse(state: Any) -> Record:
    """Check a state from anywhere, in any format. Raises ValueError."""
    version = state.get("format") if isinstance(state, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("this is not the result of a normaliser's state_dict(): it has no format")
    if version > FORMAT:
        raise ValueError(
            f"the statistics are in format {version}, which is newer than this fastwrap reads "
            f"({FORMAT}); upgrade fastwrap"
        )
    # In format 1 the normalisers with Gymnasium's names saved no settings, which stay unknown.
    has_settings = version > 1 or not state.keys().isdisjoint([*DEFAULTS, "training"])
    record: Record = {"format": version}
    for key, value in (state if has_settings else _with_dicts_joined(state)).items():
        name, suffix = _split(str(key))
        if name in ("ret_rms", "return_rms"):  # 0.1.0 wrote either.
            record[f"ret_rms{suffix}"] = moments.from_plain(value, ())
        elif name == "obs_rms":
            record.setdefault(key, None if value is None else moments.from_plain(value))
        elif name == "obs_rms_by_key" and isinstance(value, dict):
            nested = _nested_entries(state.get(f"obs_rms_by_path{suffix}", []))
            record[f"obs_rms{suffix}"] = map_values(moments.from_plain, {**value, **nested})
        elif name.removeprefix("reward_") in (*DEFAULTS, *_FLAGS, RAW_LIMIT):
            record[key] = _checked(name.removeprefix("reward_"), value)
        elif key == PADDING:
            record[key] = one_of(key, value if isinstance(value, str) else None, *PADDINGS)
    if has_settings:
        _check_complete(record)
    return record


def has_statistics(record: Record) -> bool:
    return any("_rms" in key for key in record)


def map_values(change: Any, mapping: Any) -> dict[Any, Any]:
    return {key: change(value) for key, value in mapping.items()}


def _by_key_and_path(rms: dict[Any, Any], suffix: str) -> dict[str, Any]:
    """A path cannot be a key in JSON, so the entries of inner Dicts are listed apart."""
    plain = map_values(moments.to_plain, rms)
    paths = [key for key in plain if isinstance(key, tuple)]
    nested = [{"path": list(path), **plain.pop(path)} for path in paths]
    return {
        f"obs_rms_by_key{suffix}": plain,
        **({f"obs_rms_by_path{suffix}": nested} if nested else {}),
    }


def _nested_entries(listed: Any) -> dict[Any, Any]:
    try:
        return {tuple(entry["path"]): entry for entry in listed}
    except (LookupError, TypeError):
        raise ValueError("the statistics are damaged: an entry has no path") from None


def _split(key: str) -> tuple[str, str]:
    name = re.sub(r"_\d+$", "", key)
    return name, key[len(name) :]


def _with_dicts_joined(state: dict[str, Any]) -> dict[str, Any]:
    """In format 1, a vector env gave each entry of a Dict a key such as ``obs_rms[joints]``."""
    joined: dict[str, Any] = {}
    for key, value in state.items():
        if entry := re.fullmatch(r"obs_rms(_\d+|)\[(.*)\]", str(key)):
            joined.setdefault(f"obs_rms_by_key{entry[1]}", {})[entry[2]] = value
        else:
            joined[key] = value
    return joined


def _checked(name: str, value: Any) -> Any:
    if name == "on_nonfinite":
        return one_of(name, value if isinstance(value, str) else None, "raise", "skip")
    kinds = (bool, int) if name in _FLAGS else (int, float)
    if type(value) not in kinds or (abs(value) > 1e308 and value != math.inf):
        raise ValueError(f"the setting {name} is missing or damaged")
    if name == "epsilon" and not 0 <= value < math.inf:
        raise ValueError(f"epsilon must be finite, and zero or more; got {value}")
    if name in _FLAGS:
        return bool(value)
    return fraction(name, value) if name == "gamma" else not_negative(name, value)


def _check_complete(record: Record) -> None:
    for suffix in {_split(key)[1] for key in record}:
        for name, switch, *settings in KEYS.values():
            if name + suffix in record or record.get(switch + suffix):
                for key in (switch, *settings):
                    if key + suffix not in record:
                        raise ValueError(f"the setting {key}{suffix} is missing or damaged")
            if record.get(switch + suffix) and record.get(name + suffix) is None:
                raise ValueError(
                    NO_OBS_RMS if name == "obs_rms" else f"the statistics are damaged: no {name}"
                )

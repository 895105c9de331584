"""Giving a record's statistics and settings to normalisers."""

import math
import warnings
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from fastwrap._checkpoint.statistics import record as records
from fastwrap._checkpoint.statistics.record import NO_OBS_RMS, RAW_LIMIT, Record
from fastwrap._checkpoint.statistics.spaces import check_fit
from fastwrap._transforms import moments
from fastwrap._transforms.chains.normalizers import (
    KEYS,
    OBSERVATIONS,
    REWARDS,
    Normalizer,
    normalizers,
)
from fastwrap._utils.layers import layers, own_attribute


def note_raw_limit(env: Any, limit: float | None) -> None:
    """Put in the state of ``env`` that its pipeline clamps rewards which it does not normalise."""
    env._raw_reward_limit = limit


def raw_limit_of(env: Any) -> float | None:
    limits = (own_attribute(layer, "_raw_reward_limit") for layer in layers(env))
    return next(filter(None, limits), None)


def state_of(env: Any) -> dict[str, Any]:
    return records.capture(normalizers(env), raw_limit_of(env))


def load(
    env: Any, record: Record, kept: Container[str] = (), found: list[Normalizer] | None = None
) -> None:
    """Load ``record`` into the normalisers ``found`` in ``env``, by default all of them.

    The settings in ``kept`` stay. It warns of the rest that ``env`` cannot take, and on ValueError
    nothing has changed.
    """
    pairs = list(records.numbered(normalizers(env) if found is None else found))
    _check(pairs, record, kept)
    wanted = {each: dict(_settings(each, suffix, record, kept)) for each, suffix in pairs}
    differences = []
    for each, suffix in pairs:
        for key, value in wanted[each].items():
            if records.setting(each, key) != value:  # A limit of None stays None.
                each.set(key, value)
        if record.get("keep_integer_space"):
            each.set("keep_integer_space", True)
        name, switch, *_ = KEYS[each.kind]
        if (rms := record.get(name + suffix)) is not None:
            each.rms = moments.restored(each.rms, rms)
        elif records.setting(each, switch):
            differences.append(f"no {each.attribute(name)}{suffix}, which stays as it is")
    for each, settings in wanted.items():
        differences += [
            f"{key}={value!r}, which {type(each.layer).__name__} cannot take"
            for key, value in settings.items()
            if records.setting(each, key) != value
        ]
    limit = record.get(RAW_LIMIT)
    if limit not in (None, math.inf, raw_limit_of(env)) and "clip_reward" not in kept:
        differences.append(f"clip_reward={limit:g} on raw rewards, which this env does not apply")
    for layer in reversed(list(layers(env))):
        if hook := own_attribute(layer, "_after_load"):
            hook()
    if differences:
        warnings.warn(
            f"the state has {', and '.join(differences)}. Build the env as the saved one was, "
            "such as with fastwrap.make(..., statistics=...)",
            stacklevel=3,
        )


def _settings(
    normalizer: Normalizer, suffix: str, record: Record, kept: Container[str]
) -> Iterator[tuple[str, Any]]:
    name, switch, *others = KEYS[normalizer.kind]
    for key in [switch, *others] if name + suffix in record else [switch]:
        value = record.get(key + suffix)
        if normalizer.kind is REWARDS:
            value = record.get(f"reward_{key}{suffix}", value)
        if value is not None and key not in kept:
            yield key, value


def _check(pairs: list[tuple[Normalizer, str]], record: Record, kept: Container[str]) -> None:
    if not pairs:
        if records.has_statistics(record):
            raise ValueError("this env has no normaliser to take the statistics")
        return
    if not records.has_statistics(record):
        raise ValueError(
            "the state holds no statistics, as the run that saved it had no normaliser; build "
            'this env as that one was, with pipeline="raw" or norm_obs=False, norm_reward=False'
        )
    names = {KEYS[each.kind][0] + suffix: each for each, suffix in pairs}
    if record.keys().isdisjoint(names):
        missing = " or ".join(str(each.attribute(name) or name) for name, each in names.items())
        raise ValueError(f"the state has no {missing}: it is another wrapper's")
    for name, each in names.items():
        if each.kind is not OBSERVATIONS or name not in record:
            continue
        if record[name] is None:
            stays_on = each.attribute("norm_obs") is None or "norm_obs" in kept
            if stays_on and records.setting(each, "norm_obs"):
                raise ValueError(NO_OBS_RMS)
        elif _shapes(record[name]) != _shapes(each.rms):
            single = own_attribute(each.layer, "single_observation_space")
            check_fit(record[name], each.layer.observation_space if single is None else single)


def _shapes(rms: Any) -> Any:
    if isinstance(rms, dict):
        return records.map_values(_shapes, rms)
    return None if rms is None else np.shape(rms.mean)

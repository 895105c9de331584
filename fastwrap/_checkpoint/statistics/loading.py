"""Giving a record's statistics and settings to normalisers."""

import math
import warnings
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from fastwrap._checkpoint.statistics import record as records
from fastwrap._checkpoint.statistics.record import NO_OBS_RMS, RAW_LIMIT, Record
from fastwrap._transforms import moments
from fastwrap._transforms.chains.normalizers import (
    KEYS,
    OBSERVATIONS,
    REWARDS,
    has_own,
    normalizers,
    normalizers_of,
)
from fastwrap._transforms.normalize import Normalizer
from fastwrap._transforms.normalize_spaces import check_fit
from fastwrap._utils.layers import assembly_of, layers, own_attribute


def raw_limit_of(env: Any) -> float | None:
    """The limit at which ``make`` clamps rewards that it does not normalise, if it does."""
    return getattr(assembly_of(env), "raw_reward_limit", None)


def state_of(env: Any) -> dict[str, Any]:
    return records.capture(normalizers(env), raw_limit_of(env))


def load(env: Any, record: Record, kept: Container[str] = (), *, is_alone: bool = False) -> None:
    """Load ``record`` into the normalisers of ``env``, or if ``is_alone`` of its outermost layer.

    The settings in ``kept`` stay. It warns of the rest that ``env`` cannot take, and on ValueError
    nothing has changed.
    """
    chain = [env] if is_alone else layers(env)
    owners = {each: layer for layer in chain for each in normalizers_of(layer)}
    pairs = list(records.numbered(owners))
    _check(pairs, owners, record, kept)
    differences = []
    for each, suffix in pairs:
        name, switch, *_ = keys = KEYS[each.kind]
        for key, value in _settings(each, suffix, record, kept):
            is_fixed = key == switch and not has_own(owners[each], switch)
            if records.setting(each, key) != value and not is_fixed:  # A limit of None stays None.
                setattr(each, keys[key], value)
            if records.setting(each, key) != value:
                differences.append(
                    f"{key}={value!r}, which {type(owners[each]).__name__} cannot take"
                )
        if record.get("keep_integer_space") and has_own(owners[each], "keep_integer_space"):
            owners[each].keep_integer_space = True
        if (rms := record.get(name + suffix)) is not None:
            each.rms = moments.restored(each.rms, rms)
        elif each.enabled:
            differences.append(f"no {name}{suffix}, which stays as it is")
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


def _check(
    pairs: list[tuple[Normalizer, str]],
    owners: dict[Normalizer, Any],
    record: Record,
    kept: Container[str],
) -> None:
    if not pairs:
        if records.has_statistics(record):
            raise ValueError("this env has no normaliser to take the statistics")
        return
    if not records.has_statistics(record):
        raise ValueError(
            "the state holds no statistics, as the run that saved it had no normaliser; build "
            'this env as that one was, with pipeline="raw" or norm_obs=False, norm_reward=False'
        )
    names = {next(iter(KEYS[each.kind])) + suffix: each for each, suffix in pairs}
    if record.keys().isdisjoint(names):
        raise ValueError(f"the state has no {' or '.join(names)}: it is another wrapper's")
    for name, each in names.items():
        if each.kind is not OBSERVATIONS or name not in record:
            continue
        if record[name] is None:
            stays_on = not has_own(owners[each], "norm_obs") or "norm_obs" in kept
            if stays_on and each.enabled:
                raise ValueError(NO_OBS_RMS)
        elif _shapes(record[name]) != _shapes(each.rms):
            single = own_attribute(owners[each], "single_observation_space")
            check_fit(record[name], owners[each].observation_space if single is None else single)


def _shapes(rms: Any) -> Any:
    if isinstance(rms, dict):
        return records.map_values(_shapes, rms)
    return None if rms is None else np.shape(rms.mean)

"""Giving a record's statistics and settings to normalisers."""

import math
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from fastwrap._checkpoint.statistics import record as records
from fastwrap._checkpoint.statistics.record import NO_OBS_RMS, PADDING, RAW_LIMIT, Record
from fastwrap._transforms import moments
from fastwrap._transforms.base import transforms_of
from fastwrap._transforms.chains.normalizers import (
    KEYS,
    OBSERVATIONS,
    REWARDS,
    has_own,
    normalizers,
    normalizers_of,
)
from fastwrap._transforms.chains.reading import chains_inside, has
from fastwrap._transforms.normalize import Normalizer
from fastwrap._transforms.normalize_spaces import check_fit
from fastwrap._transforms.stack import PADDINGS, Stacker
from fastwrap._utils.layers import assembly_of, layers, own_attribute


def raw_limit_of(env: Any) -> float | None:
    """The limit at which ``make`` clamps rewards that it does not normalise, if it does."""
    return getattr(assembly_of(env), "raw_reward_limit", None)


def state_of(env: Any) -> dict[str, Any]:
    """The record of the normalisers among the layers of ``env``."""
    found = normalizers(env)
    more = {RAW_LIMIT: raw_limit_of(env), PADDING: _padding_of(env) if found else None}
    return records.capture(found, **more)


def check_is_complete(env: Any) -> None:
    """Raise ValueError if ``state_of`` would leave out statistics that a policy depends on."""
    if any(has(chain, OBSERVATIONS) for chain in chains_inside(env)):
        raise ValueError(
            "each env has a normaliser of observations with statistics of its own, which one state "
            "cannot hold. Normalise the batch instead, as make does with norm_obs=True, or save "
            "everything with fastwrap.snapshot"
        )


def load(env: Any, record: Record, kept: Container[str] = (), *, is_alone: bool = False) -> None:
    """Load ``record`` into the normalisers of ``env``, or if ``is_alone`` of its outermost layer.

    The settings in ``kept`` stay. On ValueError nothing has changed.
    """
    chain = [env] if is_alone else layers(env)
    owners = {each: layer for layer in chain for each in normalizers_of(layer)}
    pairs = list(records.numbered(owners))
    _check(pairs, owners, record, kept)
    differences = [x for each, suffix in pairs for x in _unfit(each, suffix, record, kept)]
    if not is_alone:
        differences += _unused(env, pairs, record, kept)
        check_padding(env, record)
    if differences:
        raise ValueError(
            f"the state has {', and '.join(differences)}. Build the env as the saved one was, "
            "such as with fastwrap.make(..., statistics=...)"
        )
    for each, suffix in pairs:
        name, *_ = attributes = KEYS[each.kind]
        for key, value in _settings(each, suffix, record, kept):
            setattr(each, attributes[key], value)
        if record.get("keep_integer_space") and has_own(owners[each], "keep_integer_space"):
            owners[each].keep_integer_space = True
        if (rms := record.get(name + suffix)) is not None:
            each.rms = moments.restored(each.rms, rms)
    refit(env)


def refit(env: Any) -> None:
    """Bring the spaces up to date, from the inside out, after a normaliser has changed."""
    for layer in reversed(list(layers(env))):
        if hook := own_attribute(layer, "_after_load"):
            hook()


def check_padding(env: Any, record: Record) -> None:
    """Raise ValueError if ``env`` stacks frames in another way than the env that was saved."""
    saved = record.get(PADDING, "zero" if "training" in record else "reset")  # Its API's own.
    if records.has_statistics(record) and (own := _padding_of(env) or saved) != saved:
        raise ValueError(
            f"the policy was trained on stacks that an episode begins with {PADDINGS[saved]}, and "
            f"this env begins them with {PADDINGS[own]}. Use the API that saved the statistics, "
            "as fastwrap.Pipeline does"
        )


def _padding_of(env: Any) -> str | None:
    transforms = [each for layer in layers(env) for each in transforms_of(layer)]
    transforms += getattr(assembly_of(env), "transforms", [])
    return next((each.padding for each in transforms if isinstance(each, Stacker)), None)


def _unfit(each: Normalizer, suffix: str, record: Record, kept: Container[str]) -> Iterator[str]:
    """What a normaliser cannot take of ``record``, and what it needs and does not find there."""
    name, switch, *_ = attributes = KEYS[each.kind]
    changes = dict(_settings(each, suffix, record, kept))
    for key, value in changes.items():
        if key != "on_nonfinite" and not each.can_set(attributes[key]):
            yield f"{key}={value!r}, which a normaliser of this env cannot take"
    if changes.get(switch, each.enabled) and name + suffix not in record and switch not in kept:
        yield f"no {name}{suffix}, which this env needs"


def _unused(
    env: Any, pairs: list[tuple[Normalizer, str]], record: Record, kept: Container[str]
) -> Iterator[str]:
    """What the saved env did to observations and rewards, and ``env`` has no stage for."""
    is_scaled = record.get("norm_obs", True) and record.get("obs_rms") is not None
    if is_scaled and "norm_obs" not in kept and all(x.kind is REWARDS for x, _ in pairs):
        yield "statistics of observations, which need normalize=True or norm_obs=True"
    limit = record.get(RAW_LIMIT)
    if limit not in (None, math.inf, raw_limit_of(env)) and "clip_reward" not in kept:
        yield f"clip_reward={limit:g} on raw rewards, which this env does not apply"


def _settings(
    normalizer: Normalizer, suffix: str, record: Record, kept: Container[str]
) -> Iterator[tuple[str, Any]]:
    """Those that ``record`` changes. So a limit of None stays None, though it is saved as inf."""
    name, switch, *others = KEYS[normalizer.kind]
    for key in [switch, *others] if name + suffix in record else [switch]:
        value = record.get(key + suffix)
        if normalizer.kind is REWARDS:
            value = record.get(f"reward_{key}{suffix}", value)
        if value not in (None, records.setting(normalizer, key)) and key not in kept:
            yield key, value


def _check(
    pairs: list[tuple[Normalizer, str]],
    owners: dict[Normalizer, Any],
    record: Record,
    kept: Container[str],
) -> None:
    if not pairs:
        if records.has_statistics(record):
            raise ValueError(
                "this env has no normaliser to take the statistics. fastwrap.make adds the "
                "normalisers if it is given normalize=True, or the state as statistics="
            )
        return
    if not records.has_statistics(record):
        raise ValueError(
            "the state holds no statistics, as the run that saved it had no normaliser; build "
            "this env as that one was, without normalize=True"
        )
    names = {next(iter(KEYS[each.kind])) + suffix: each for each, suffix in pairs}
    if record.keys().isdisjoint(names):
        raise ValueError(f"the state has no {' or '.join(names)}: it is another wrapper's")
    for name, each in names.items():
        if each.kind is not OBSERVATIONS or name not in record:
            continue
        if record[name] is None:
            stays_on = not each.can_set("enabled") or "norm_obs" in kept
            if stays_on and each.enabled:
                raise ValueError(NO_OBS_RMS)
        elif _shapes(record[name]) != _shapes(each.rms):
            single = own_attribute(owners[each], "single_observation_space")
            check_fit(record[name], owners[each].observation_space if single is None else single)


def _shapes(rms: Any) -> Any:
    if isinstance(rms, dict):
        return records.map_values(_shapes, rms)
    return None if rms is None else np.shape(rms.mean)

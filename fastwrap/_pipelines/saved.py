"""Starting a pipeline's normalisers from saved statistics."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from pickle import PROTO
from typing import Any

from fastwrap._api.vec_env.normalize import DEFAULT_CLIP
from fastwrap._checkpoint.statistics import file
from fastwrap._checkpoint.statistics.record import RAW_LIMIT, Record, has_statistics, parse
from fastwrap._pipelines.recipes import Raw, Standard
from fastwrap._transforms.chains.normalizers import KEYS


def read(statistics: Any) -> Record:
    """The record that ``statistics`` is, or whose file it names."""
    if isinstance(statistics, Mapping):
        return parse(dict(statistics))
    if not isinstance(statistics, str | os.PathLike):
        raise TypeError(f"statistics must be a file or a state dict; got {statistics!r}")
    path = Path(statistics)
    try:
        # ``save`` writes a pickle, whatever the name.
        is_json = path.suffix.lower() == ".json" and not (data := path.read_bytes()).startswith(
            PROTO
        )
        return parse(json.loads(data) if is_json else file.read(path))
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from error


def with_its_stages(recipe: Raw, record: Record) -> Raw:
    """``recipe``, normalising and clipping what the saved run did, unless it was told otherwise."""
    if not isinstance(recipe, Standard):
        if has_statistics(record) or RAW_LIMIT in record:
            raise ValueError(
                'this recipe has no normaliser to take the statistics; pipeline="standard" has, '
                "with normalize=True"
            )
        return recipe
    asked = dataclasses.replace(recipe, normalize=False).switches()
    switches: dict[str, Any] = {
        switch: asked[switch] or record.get(switch, record.get(name) is not None)
        for name, switch, *_ in KEYS.values()
        if getattr(recipe, switch) is None and has_statistics(record)
    }
    recipe = dataclasses.replace(recipe, **switches)
    if recipe.norm_reward or record.get("norm_reward") or recipe.clip_reward is not None:
        return recipe
    limit = record.get("clip_reward", 0)
    if record["format"] == 1 and limit not in (0, DEFAULT_CLIP, math.inf):
        raise ValueError(
            "statistics in format 1 do not tell whether their clip_reward was applied to raw "
            f"rewards. If it was, pass clip_reward={limit:g} again, and if not, clip_reward=False"
        )
    return dataclasses.replace(recipe, clip_reward=record.get(RAW_LIMIT))

"""Describing what ``make`` has built, as the plain data that a saved pipeline holds."""

from typing import Any

from gymnasium.envs.registration import EnvSpec, registry

from fastwrap._checkpoint.plain_json import describe_space
from fastwrap._checkpoint.statistics.record import RAW_LIMIT, parse
from fastwrap._pipelines import catalog
from fastwrap._pipelines.assembly import Assembly
from fastwrap._pipelines.envs import spaces_between_stages
from fastwrap._pipelines.recipes import Raw, Standard
from fastwrap._pipelines.stages import EachEnv, Stack
from fastwrap._transforms.base import transforms_of
from fastwrap._transforms.chains.normalizers import OBSERVATIONS
from fastwrap._transforms.chains.reading import schedule_of, traits_of
from fastwrap._utils.layers import assembly_of, is_from, is_ours, layers, own_attribute, stored_in
from fastwrap._utils.types import Space

#: Other libraries' wrappers that leave a policy's observations alone. An SB3 policy transposes
#: images itself, if they come channels last.
_HARMLESS = {
    "stable_baselines3": ("VecCheckNan", "VecMonitor", "VecTransposeImage", "VecVideoRecorder"),
    "gymnasium": ("DictInfoToList", "HumanRendering", "RecordEpisodeStatistics", "RecordVideo"),
}


def describe(env: Any) -> dict[str, Any]:
    """docs/reference/file-formats.md lists the keys. Raises TypeError or ValueError."""
    if (assembly := assembly_of(env)) is None:
        raise TypeError(
            f"expected what fastwrap.make or fastwrap.vector.make returns; got {type(env).__name__}"
        )
    *added, made = list(layers(env))[: 1 - assembly.depth or None]
    for layer in added:
        _check_is_harmless(layer)
    is_vector = assembly.arguments["autoreset_mode"] is not None
    statistics = made.state_dict()
    if "training" in statistics:
        statistics["training"] = False
    options = {
        name: getattr(assembly.recipe, name)
        for name in catalog.defaults(type(assembly.recipe), vector=is_vector)
    }
    if isinstance(assembly.recipe, Standard):
        options |= as_normalizers_are(statistics)
    arguments = assembly.arguments | {"env": _id_of(assembly.arguments["env"])}
    given, feed = _raw_spaces(made, assembly)
    spaces = {
        "env": given,
        "feed": feed,
        "observation": _single(made, "observation_space"),
        "action": _single(made, "action_space"),
    }
    return {
        "api": "vector" if is_vector else "VecEnv",
        **arguments,
        "has_agents": assembly.has_agents,
        "recipe": assembly.recipe.name,
        "options": options,
        "conventions": conventions_of(assembly.recipe, is_vector),
        "spaces": {name: describe_space(space) for name, space in spaces.items()},
        "statistics": statistics if len(statistics) > 1 else None,
    }


def _check_is_harmless(layer: Any) -> None:
    name = type(layer).__name__
    if is_ours(type(layer)):
        inner = next(x for x in layers(layer) if x is not layer)
        is_same = OBSERVATIONS not in traits_of(layer)
        is_same &= _single(layer, "observation_space") == _single(inner, "observation_space")
        if is_same and all(each.space is None for each in transforms_of(layer)):
            return
    elif any(is_from(layer, package) and name in names for package, names in _HARMLESS.items()):
        return
    raise ValueError(
        f"{name} lies around what make returned, and may change what the policy sees. A pipeline "
        "holds only what make builds: use its options, or give the wrapper as outer_wrapper="
    )


def as_normalizers_are(statistics: dict[str, Any]) -> dict[str, Any]:
    """Their settings may have been loaded or assigned since ``make``."""
    record = parse(statistics)
    norm_obs, norm_reward = record.get("norm_obs", False), record.get("norm_reward", False)
    by_key = record.get("obs_rms")
    return {
        "normalize": False,
        "norm_obs": norm_obs,
        "norm_reward": norm_reward,
        "norm_obs_keys": list(by_key) if norm_obs and isinstance(by_key, dict) else None,
        "clip_obs": record["clip_obs"] if norm_obs else None,
        "clip_reward": record["clip_reward"] if norm_reward else record.get(RAW_LIMIT),
        "gamma": record["gamma"] if norm_reward else None,
    }


def _id_of(env: Any) -> Any:
    if isinstance(env, list | tuple):
        return list(map(_id_of, env))
    return env.id if isinstance(env, EnvSpec) and registry.get(env.id) == env else env


def _raw_spaces(made: Any, assembly: Assembly) -> tuple[Space, Space]:
    """That of the env itself, and that of what a live feed has to deliver."""
    base = next(layer for layer in layers(made) if stored_in(layer, "_assembly"))
    if assembly.has_agents or (schedule := schedule_of(base)) is None:
        return (_single(base, "observation_space"),) * 2
    (spaces,) = schedule.call("apply", [0], spaces_between_stages)
    stages = enumerate(assembly.in_envs)
    first = next((n for n, x in stages if isinstance(x, EachEnv) and x.on_feed != ()), -1)
    return spaces[0], spaces[first]


def _single(batch: Any, name: str) -> Any:
    single = own_attribute(batch, f"single_{name}")
    return getattr(batch, name) if single is None else single


def conventions_of(recipe: Raw, is_vector: bool) -> dict[str, Any]:
    """For a reader in another language. They follow from the API and the options."""
    stack = next((stage for stage in recipe.stages() if isinstance(stage, Stack)), Stack(1))
    return {
        "padding": "reset" if is_vector else "zero",
        "stack_axis": "new" if is_vector else "channels",
        "channels_first": stack.channels_first and not is_vector,
    }

"""Working out a pipeline's latest observations again, without changing it.

No step pays for remembering them. The base of a batch still has its own, and each wrapper that we
know can show them as it did. Ours do that by their transforms, or by ``_observe_again``.
A subclass may do anything, so only these very classes count.
"""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym

from fastwrap._api.env.snapshots import RecordForSnapshots
from fastwrap._checkpoint.snapshots.classes import name_of
from fastwrap._engine.engine import NEW
from fastwrap._engine.schedule import LockStep
from fastwrap._transforms.base import transforms_of
from fastwrap._transforms.chains.reading import schedule_of, traits_of
from fastwrap._utils.layers import is_ours, layers
from fastwrap._utils.traits import Trait

#: From a wrapper and the observations inside it to its own, or to None if they cannot be told.
_Show = Callable[[Any, Any], Any]


def current_observations(env: Any) -> Any:
    """None if some layer does not tell."""
    if isinstance(env, gym.Env):
        return _of_one_env(env)
    *wrappers, base = layers(env)
    observations = _of_base(base)
    for wrapper in reversed(wrappers):
        show = _how_shown(type(wrapper))
        if observations is None or show is None:
            return None
        observations = show(wrapper, observations)
    return observations


def _of_one_env(env: Any) -> Any:
    for layer in layers(env, "env"):
        if isinstance(layer, RecordForSnapshots):
            return copy.deepcopy(layer._latest)
        if Trait.BLIND not in traits_of(layer):
            break
    return None


def _of_base(base: Any) -> Any:
    if (schedule := schedule_of(base)) is None:
        show = _PEERS.get(name_of(type(base)))
        return show and show(base, None)
    engine = schedule.engine
    if not isinstance(schedule, LockStep) or engine.count(NEW) or not is_ours(type(base)):
        return None
    batch = engine.take(list(dict.fromkeys(schedule.rows)))  # Idle envs give their rows again.
    if hasattr(base, "_as_reset"):
        return base._as_reset(batch)[0]
    return engine.tree.build([tuple(x) if x.dtype.hasobject else x for x in batch.observations])


def _how_shown(cls: type) -> _Show | None:
    if not is_ours(cls):
        return _PEERS.get(name_of(cls))
    return getattr(cls, "_observe_again", _through_transforms)


def _through_transforms(wrapper: Any, observations: Any) -> Any:
    for transform in transforms_of(wrapper):
        observations = transform.observe(observations)
    return observations


def _same(_wrapper: Any, observations: Any) -> Any:
    return observations


def _sb3s_stacks(stacks: Any) -> Any:
    if parts := getattr(stacks, "sub_stacked_observations", None):
        return {key: _sb3s_stacks(part) for key, part in parts.items()}
    return stacks.stacked_obs.copy()


_SB3, _GYMNASIUM = "stable_baselines3.common.vec_env", "gymnasium.wrappers.vector"
_PEERS: dict[str, _Show] = {
    f"{_SB3}.dummy_vec_env:DummyVecEnv": lambda base, _: base._obs_from_buf(),
    f"{_SB3}.vec_check_nan:VecCheckNan": _same,
    f"{_SB3}.vec_extract_dict_obs:VecExtractDictObs": lambda wrapper, inner: inner[wrapper.key],
    f"{_SB3}.vec_frame_stack:VecFrameStack": lambda wrapper, _: _sb3s_stacks(wrapper.stacked_obs),
    f"{_SB3}.vec_monitor:VecMonitor": _same,
    f"{_SB3}.vec_normalize:VecNormalize": lambda wrapper, inner: wrapper.normalize_obs(inner),
    f"{_SB3}.vec_transpose:VecTransposeImage": lambda x, inner: x.transpose_observations(inner),
    "gymnasium.vector.sync_vector_env:SyncVectorEnv": lambda x, _: copy.deepcopy(x._observations),
    f"{_GYMNASIUM}.common:RecordEpisodeStatistics": _same,
    f"{_GYMNASIUM}.dict_info_to_list:DictInfoToList": _same,
    f"{_GYMNASIUM}.stateful_reward:NormalizeReward": _same,
    f"{_GYMNASIUM}.vectorize_action:ClipAction": _same,
    f"{_GYMNASIUM}.vectorize_action:RescaleAction": _same,
    f"{_GYMNASIUM}.vectorize_reward:ClipReward": _same,
    f"{_GYMNASIUM}.vectorize_reward:TransformReward": _same,
}

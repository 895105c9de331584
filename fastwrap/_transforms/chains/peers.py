"""The traits of other libraries' layers, which cannot declare their own."""

from collections.abc import Callable
from typing import Any

from gymnasium.vector import AutoresetMode

from fastwrap._utils.traits import NORMALIZES, SCALES_REWARDS, Trait


def recorder(layer: Any) -> Trait:
    """Under another key, a record is one that no reporter reads."""
    return Trait.RECORDS.when(layer._stats_key == "episode")


def vec_normalize(layer: Any) -> Trait:
    return NORMALIZES | Trait.CHANGES_REWARDS.when(layer.norm_reward)


def atari_preprocessing(layer: Any) -> Trait:
    return Trait.CUTS_GAMES.when(layer.terminal_on_life_loss)


def _vector_recorder(layer: Any) -> Trait:
    """Without autoreset each episode begins with a partial reset, which zeroes every total."""
    is_manual = getattr(layer, "_autoreset_mode", None) is AutoresetMode.DISABLED
    return recorder(layer) | Trait.RESETS_ALL | Trait.MISCOUNTS.when(is_manual)


_GYMNASIUM, _SB3 = "gymnasium.wrappers", "stable_baselines3.common"

#: By module and class. Subclasses inherit an entry.
DECLARED: dict[str, Trait | Callable[[Any], Trait]] = {
    "gymnasium.core.RewardWrapper": Trait.CHANGES_REWARDS,
    "gymnasium.vector.vector_env.VectorRewardWrapper": Trait.CHANGES_REWARDS,
    f"{_GYMNASIUM}.atari_preprocessing.AtariPreprocessing": atari_preprocessing,
    f"{_GYMNASIUM}.common.OrderEnforcing": Trait.BLIND,
    f"{_GYMNASIUM}.common.PassiveEnvChecker": Trait.BLIND,
    f"{_GYMNASIUM}.common.RecordEpisodeStatistics": lambda layer: recorder(layer) | Trait.BLIND,
    f"{_GYMNASIUM}.common.TimeLimit": Trait.BLIND,
    f"{_GYMNASIUM}.stateful_observation.NormalizeObservation": Trait.NORMALIZES_OBSERVATIONS,
    f"{_GYMNASIUM}.stateful_reward.NormalizeReward": SCALES_REWARDS,
    f"{_GYMNASIUM}.vector.common.RecordEpisodeStatistics": _vector_recorder,
    f"{_GYMNASIUM}.vector.stateful_observation.NormalizeObservation": (
        Trait.NORMALIZES_OBSERVATIONS | Trait.RESETS_ALL
    ),
    f"{_GYMNASIUM}.vector.stateful_reward.NormalizeReward": SCALES_REWARDS | Trait.RESETS_ALL,
    f"{_SB3}.atari_wrappers.EpisodicLifeEnv": Trait.ENDS_LIVES,
    f"{_SB3}.monitor.Monitor": Trait.RECORDS,
    f"{_SB3}.vec_env.vec_monitor.VecMonitor": Trait.RECORDS,
    f"{_SB3}.vec_env.vec_normalize.VecNormalize": vec_normalize,
    "supersuit.lambda_wrappers.reward_lambda.aec_reward_lambda": Trait.CHANGES_REWARDS,
    "supersuit.lambda_wrappers.reward_lambda.gym_reward_lambda": Trait.CHANGES_REWARDS,
}

#: Many programs carry a copy of a peer's wrapper. It is known by the state that it holds.
HELD = {
    "was_real_done": Trait.ENDS_LIVES,
    "obs_rms": Trait.NORMALIZES_OBSERVATIONS,
    "ret_rms": SCALES_REWARDS,
    "return_rms": SCALES_REWARDS,
}

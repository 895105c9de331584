"""Starting a plan's envs as a batch, and the monitor and clipping that are not in each env."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from fastwrap._adapters import envpool
from fastwrap._adapters.as_vec_env import to_vec_env
from fastwrap._adapters.as_vector_env import from_vec_env
from fastwrap._chains.reading import chain_of, has
from fastwrap._pipelines import endings
from fastwrap._pipelines.env_plan import opening_log
from fastwrap._pipelines.plan import Plan
from fastwrap._traits import Trait
from fastwrap._types import VecStep, VectorStep
from fastwrap._vec_env.base import VecEnv, VecEnvWrapper
from fastwrap._vec_env.envs import EngineVecEnv
from fastwrap._vec_env.frames import VecExtractDictObs
from fastwrap._vec_env.monitor import VecMonitor
from fastwrap._vector.base import AnyVectorEnv, MaskedWrapper, Masks, autoreset_mode_of
from fastwrap._vector.engine_env import EngineVectorEnv
from fastwrap._vector.monitor import Monitor, RecordEpisodeStatistics
from fastwrap._vector.rewards import ClipReward


def start_vec_env(plan: Plan) -> VecEnv:
    if plan.source.is_batched:
        batch = _make_batch(plan)
        return batch if isinstance(batch, VecEnv) else to_vec_env(batch)
    venv = EngineVecEnv(plan.env_fns(), plan.choose_layout())
    venv.seed(plan.seed)
    return venv


def start_vector_env(plan: Plan) -> AnyVectorEnv:
    env: AnyVectorEnv
    if plan.source.is_batched:
        batch = _make_batch(plan)
        env = from_vec_env(batch) if isinstance(batch, VecEnv) else envpool.BatchedSpaces(batch)
    else:
        env_fns, layout = plan.env_fns(), plan.choose_layout()
        env = EngineVectorEnv(env_fns, layout, plan.mode, seed=plan.seed)
    if (mode := autoreset_mode_of(env)) is not plan.mode:
        env.close()
        raise ValueError(f"{plan.env_id} resets itself; pass autoreset_mode={mode}")
    env.action_space.seed(plan.seed)
    return env


def monitor_vec_env(venv: VecEnv, plan: Plan) -> VecEnv:
    if plan.monitors_each_env:
        return endings.checked_vec_env(venv) if plan.may_miss_endings else venv
    if plan.recipe.monitor:
        cls = envpool.GameVecMonitor if has(chain_of(venv), Trait.KNOWS_GAMES) else VecMonitor
        with opening_log(plan.folder, "monitor.csv", plan.recipe) as path:
            venv = cls(venv, path, plan.info_keywords, keep_buf=100)
    limit = plan.recipe.reward_limit(venv.observation_space, vector=False)
    return venv if limit is None else _VecClipReward(venv, limit)


def monitor_vector_env(env: AnyVectorEnv, plan: Plan) -> AnyVectorEnv:
    recipe = plan.recipe
    if plan.monitors_each_env:
        env = endings.checked_vector_env(env) if plan.may_miss_endings else env
        is_nested = plan.mode is AutoresetMode.SAME_STEP and not recipe.monitors_each_env
        return _LiftEpisodes(env) if is_nested and recipe.monitor else env
    if recipe.monitor:
        with opening_log(plan.folder, "monitor.csv", recipe) as path:
            if has(chain_of(env), Trait.KNOWS_GAMES):
                env = envpool.GameMonitor(env, path, plan.info_keywords)
            elif path is None:
                env = RecordEpisodeStatistics(env)
            else:
                env = Monitor(env, path, plan.info_keywords)
    limit = recipe.reward_limit(env.single_observation_space, vector=True)
    return env if limit is None else ClipReward(env, -limit, limit)


def _make_batch(plan: Plan) -> Any:
    """Procgen as a VecEnv, or EnvPool as a vector env."""
    batch = plan.source.make_batch(plan.total, plan.seed, plan.kwargs[0])
    return VecExtractDictObs(batch, key) if (key := plan.source.screen_key) else batch


class _VecClipReward(VecEnvWrapper):
    _traits = Trait.CHANGES_REWARDS

    def __init__(self, venv: VecEnv, limit: float) -> None:
        super().__init__(venv)
        self._limit = limit

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecStep:
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, np.clip(rewards, -self._limit, self._limit), dones, infos


class _LiftEpisodes(MaskedWrapper):
    """Shows the records of the envs' own monitors where the batch's monitor would put them."""

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        observations, rewards, terminated, truncated, infos = step
        if "episode" in (last := infos.get("final_info", ())):
            infos = {**infos, "episode": last["episode"], "_episode": last["_episode"]}
        return observations, rewards, terminated, truncated, infos

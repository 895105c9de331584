"""The VecMultiEnvs that run games. The engine gives rows, and these regroup them by agent."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from fastwrap._api.vec_env.base import Indices
from fastwrap._api.vec_env.envs import EngineVecEnv
from fastwrap._api.vec_env.multi_agent import VecMultiEnv
from fastwrap._core import Batch
from fastwrap._engine.actions import ActionSplitter
from fastwrap._engine.engine import BusyError, Engine
from fastwrap._engine.layout import CLOSE_TIMEOUT, Layout, WorkerCount, WorkerEnv
from fastwrap._engine.machines import ClusterOption
from fastwrap._engine.schedule import LockStep
from fastwrap._simulators.games.unlike import Kinds, TupleGame, any_game
from fastwrap._utils.errors import AlreadySteppingError, UnlikeSpacesError, closed_on_error
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree
from fastwrap._utils.types import Array, EnvFactory, Info, Space, VecStep

_CUT = "TimeLimit.truncated"


class _EngineVecMultiEnv(EngineVecEnv, VecMultiEnv):
    _saving = Saving(unsaved=("_action_shapes", "_kinds", "_shares_info", "_splitter"))

    def __init__(self, env_fns: Iterable[Callable[[], Any]], layout: Layout) -> None:
        self._convention = self._convention._replace(raw_errors=layout.n_workers == 0)
        super().__init__([partial(any_game, env_fn) for env_fn in env_fns], layout)

    def _start_envs(
        self, env_fns: Iterable[EnvFactory], layout: Layout
    ) -> tuple[LockStep, tuple[Space, Space]]:
        engine = Engine(env_fns, layout, self._convention)
        each = [tuple(zip(*x.agents, strict=True))[1:] for x in engine.descriptions]
        observed, acted = map(spaces.Tuple, each[0])
        with closed_on_error(engine):
            layouts = [[Tree(spaces.Tuple(part)).layout() for part in game] for game in each]
            if layouts.count(layouts[0]) < len(layouts):
                raise UnlikeSpacesError("the games cannot share a batch: their spaces differ")
        first = engine.descriptions[0]
        self._kinds = Kinds(observed)
        self._splitter = ActionSplitter(first._replace(action_space=acted), self._convention)
        self._action_shapes = {(engine.num_envs, *x.shape) for x in acted if x.shape is not None}
        self._shares_info = TupleGame.is_behind(first.agents)
        return LockStep(engine), (observed, acted)

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self._schedule.call("set_on_owner", self._rows_or_all(indices), attr_name, value)

    def step_async(self, actions: Any) -> None:
        if len(actions) != self.num_agents:
            raise ValueError(f"expected actions for {self.num_agents} agents; got {len(actions)}")
        try:
            self._schedule.send_step(self._by_game(actions))
        except BusyError:
            raise AlreadySteppingError from None

    def _by_game(self, actions: Any) -> Any:
        """One array if the agents' batches are alike, as that takes no work for each agent."""
        if all(type(batch) is np.ndarray for batch in actions):
            (shape, _), *others = {(batch.shape, batch.dtype) for batch in actions}
            if not others and self._action_shapes == {shape}:
                return np.array(actions).swapaxes(0, 1).copy()
        return self._splitter.split(actions, self.num_envs)

    def _as_reset(self, batch: Batch) -> tuple[Any, list[Info]]:
        return self._observations(batch), list(map(self._info, self._games(batch.infos)))

    def _as_step(self, batch: Batch) -> VecStep:
        width, by_row = self.num_agents, batch.infos
        infos = [{**self._info(each), _CUT: False} for each in self._games(by_row)]
        dones = batch.terminated[::width] | batch.truncated[::width]
        for game in np.flatnonzero(dones):
            rows = range(game * width, (game + 1) * width)
            finals, reset_infos = zip(*(batch.endings[row] for row in rows), strict=True)
            cuts = [not batch.terminated[row] for row in rows]
            infos[game].update({_CUT: any(cuts), "terminal_observation": self._kinds.own(finals)})
            for row, cut in zip(rows, cuts, strict=True):
                by_row[row][_CUT] = cut
            self.reset_infos[game] = self._info(list(reset_infos))
        rewards = self._by_agent(batch.rewards).astype(np.float32)
        return self._observations(batch), rewards, dones, infos

    def _observations(self, batch: Batch) -> tuple[Any, ...]:
        return self._kinds.build(list(map(self._by_agent, batch.observations)))

    def _by_agent(self, rows: Array) -> Array:
        return rows.reshape(self.num_envs, self.num_agents, *rows.shape[1:]).swapaxes(0, 1).copy()

    def _games(self, by_row: list[Info]) -> Iterable[list[Info]]:
        width = self.num_agents
        return (by_row[start : start + width] for start in range(0, len(by_row), width))

    def _info(self, of_agents: list[Info]) -> Info:
        if self._shares_info:
            return of_agents[0]
        lost = {"worker_restarted": True} if of_agents[0].get("worker_restarted") else {}
        return {"agents": of_agents, **lost}


class DummyVecMultiEnv(_EngineVecMultiEnv):
    """Steps PettingZoo parallel envs one after another in this process.

    Parameters
    ----------
    env_fns : iterable of callable
        Each makes one game.
    """

    def __init__(self, env_fns: Iterable[Callable[[], Any]]) -> None:
        super().__init__(env_fns, Layout())


class SubprocVecMultiEnv(_EngineVecMultiEnv):
    """Steps PettingZoo parallel envs in worker processes.

    Parameters
    ----------
    env_fns : iterable of callable
        Each makes one game.
    start_method, n_workers, timeout, restart, caller_steps, close_timeout, worker_env, cluster
        As for SubprocVecEnv.
    """

    def __init__(
        self,
        env_fns: Iterable[Callable[[], Any]],
        start_method: str | None = None,
        *,
        n_workers: WorkerCount = None,
        timeout: float | None = None,
        restart: int = 0,
        caller_steps: bool = False,
        close_timeout: float = CLOSE_TIMEOUT,
        worker_env: WorkerEnv = None,
        cluster: ClusterOption = None,
    ) -> None:
        super().__init__(env_fns, Layout.among(locals()))

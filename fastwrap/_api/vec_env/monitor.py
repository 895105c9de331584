"""VecEnv wrappers that record episodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastwrap._api.env.monitor import Monitor
from fastwrap._api.vec_env.adapter import StatefulVecEnvWrapper, VecEnvAdapter
from fastwrap._api.vec_env.multi_agent import check_has_one_reward
from fastwrap._api.vec_env.scores import Scores
from fastwrap._logs.tensorboard import EventWriter, last_step
from fastwrap._logs.writer import EpisodeLog, last_values
from fastwrap._transforms.chains.scores import (
    check_recorder,
)
from fastwrap._transforms.episodes import EpisodeTracker
from fastwrap._utils.checks import Fallback, alias, array_alias, whole_number
from fastwrap._utils.layers import assembly_of, env_id_of
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, Info, StrPath, VecEnvLike, VecStep


class VecMonitor(VecEnvAdapter, EpisodeLog):
    """Puts ``info["episode"]``, with ``r``, ``l`` and ``t``, on each episode's last step.

    Returns are summed in float64 and reported as float32. baselines' order of arguments,
    ``(venv, filename, keep_buf, info_keywords)``, works too.

    Parameters
    ----------
    venv
        The VecEnv to wrap.
    filename
        Where to write one log for all envs, if anywhere; see ResultsWriter.
    info_keywords
        Further entries of the record, from the episode's last info.
    *later
        Allows baselines' order of arguments: ``VecMonitor(venv, filename, keep_buf, keywords)``.
    keep_buf
        How many of the latest episodes ``epret_buf`` and ``eplen_buf`` keep.
    override_existing
        False resumes an existing log.
    """

    _transform: EpisodeTracker
    _traits = Trait.RECORDS

    def __init__(
        self,
        venv: VecEnvLike,
        filename: StrPath | None = None,
        info_keywords: Sequence[str] | int = (),
        *later: Sequence[str],
        keep_buf: int = 0,
        override_existing: bool = True,
    ) -> None:
        if isinstance(info_keywords, int) and not keep_buf and len(later) <= 1:
            keep_buf, (info_keywords,) = whole_number("keep_buf", info_keywords, 0), later or [()]
        elif later or isinstance(info_keywords, int):
            raise TypeError(
                "give keep_buf and info_keywords once each, in baselines' order or by name"
            )
        types = np.float32, np.int32
        VecEnvAdapter.__init__(self, venv, lambda _: EpisodeTracker(venv.num_envs, keep_buf, types))
        check_has_one_reward(venv, "VecMonitor")
        check_recorder(self, overwrites=self.env_is_wrapped(Monitor)[0])
        env_id = env_id_of(venv)
        EpisodeLog.__init__(self, filename or None, env_id, info_keywords, (), override_existing)
        self.keep_buf = keep_buf

    episode_returns = array_alias("_transform.totals.returns", "The returns so far, by env.")
    episode_lengths = array_alias("_transform.totals.lengths", "The lengths so far, by env.")
    eprets = alias("episode_returns")
    eplens = alias("episode_lengths")
    episode_count = epcount = alias("_transform.count")
    tstart = Fallback(lambda self: self.t_start)
    epret_buf = alias("_transform.returns")
    eplen_buf = alias("_transform.lengths")

    def step_wait(self) -> VecStep:
        try:  # Spelled out, as the adapter's calls would show beside so little work.
            observations, rewards, dones, infos = self.venv.step_wait()
            if ended := self._transform.totals.add(rewards, dones):
                infos = self._with_records(infos, ended)
        except BaseException as error:
            self._step_failed(error)
            raise
        return observations, rewards, dones, infos

    def _with_records(self, infos: list[Info], ended: list[tuple[int, float, int]]) -> list[Info]:
        infos = list(infos)
        for row, episode in self._transform.finish(ended, infos).items():
            record = self._log_episode(episode["r"], episode["l"], infos[row])
            infos[row] = {**infos[row], "episode": record}
        return infos

    def close_extras(self) -> None:
        self._close_log()


class VecTensorboardMonitor(StatefulVecEnvWrapper, EpisodeLog):
    """Writes ``episode/return``, ``episode/length`` and ``episode/<keyword>`` for TensorBoard.

    The x value is the steps taken in all envs. Returns are the game's own, as ``evaluate`` reports
    them: whole where a monitor lies inside, and never normalised.

    Parameters
    ----------
    venv : VecEnv
        The batch to wrap, which may be fastwrap's or another library's.
    logdir : str or path
        The folder for the event files.
    info_keywords : sequence of str
        Numbers in each episode's last info, to be written too.
    resume : bool, optional
        Whether the x value goes on from the last one in ``logdir``. By default it does if ``venv``
        was made with ``resume=True``.
    """

    _saving = Saving(keys={"scores": "_scores"})

    def __init__(
        self,
        venv: VecEnvLike,
        logdir: StrPath,
        info_keywords: Sequence[str] = (),
        *,
        resume: bool | None = None,
    ) -> None:
        StatefulVecEnvWrapper.__init__(self, venv)
        EpisodeLog.__init__(self, None, None, info_keywords)
        self._scores = Scores(venv)
        if resume is None:
            resume = getattr(assembly_of(venv), "resumes", False)
        self.num_steps = last_step(logdir) if resume else 0
        self.writer = EventWriter(logdir)

    def _after_reset(self, observations: Any) -> Any:
        self._scores.restart()
        return observations

    def _after_step(
        self, observations: Any, rewards: Array, dones: Array, infos: list[Info]
    ) -> VecStep:
        self.num_steps += self.num_envs
        for row, score in self._scores.step(rewards, dones, infos).items():
            keywords = last_values(infos[row], self.info_keywords)
            self.writer.add_episode(score["r"], score["l"], keywords, self.num_steps)
        return observations, rewards, dones, infos

    def close_extras(self) -> None:
        self.writer.close()

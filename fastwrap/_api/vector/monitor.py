"""Vector wrappers that record episodes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as theirs

from fastwrap import _core
from fastwrap._api.env.episodes import TrackerAttributes
from fastwrap._api.vector.base import AnyVectorEnv, last_infos, split_infos
from fastwrap._api.vector.guard import GuardedAdapter
from fastwrap._logs.writer import EpisodeLog
from fastwrap._transforms.base import Masks
from fastwrap._transforms.chains.scores import (
    check_recorder,
)
from fastwrap._transforms.episodes import EpisodeTracker
from fastwrap._utils.checks import alias, array_alias
from fastwrap._utils.infos import LENGTH, RETURN
from fastwrap._utils.layers import env_id_of
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Info, StrPath, VectorStep


class RecordEpisodeStatistics(TrackerAttributes, GuardedAdapter, theirs.RecordEpisodeStatistics):
    """Puts arrays of the ended episodes' return ``r``, length ``l`` and seconds ``t`` in infos.

    Parameters
    ----------
    env : VectorEnv
        The batch to wrap.
    buffer_length : int
        How many episodes ``return_queue``, ``length_queue`` and ``time_queue`` keep.
    stats_key : str
        The entry of the infos that holds the arrays.
    """

    _last_records: Mapping[int, Info] = {}
    #: The envs whose totals are those of an ended episode, until the next step.
    _shown: Sequence[int] = ()
    _saving = Saving(keys={"last_records": "_last_records", "shown": "_shown"})

    def __init__(
        self, env: AnyVectorEnv, buffer_length: int = 100, stats_key: str = "episode"
    ) -> None:
        super().__init__(env, lambda _: EpisodeTracker(env.num_envs, buffer_length))
        self._stats_key = stats_key
        check_recorder(self)

    episode_returns = array_alias("_shown_totals.returns", "By env, until its next episode begins.")
    episode_lengths = array_alias("_shown_totals.lengths", "By env, until its next episode begins.")
    episode_start_times = array_alias("_transform.start_times", "By ``time.perf_counter``.")
    prev_dones = alias("_ended")

    @property
    def _shown_totals(self) -> _core.EpisodeTotals:
        """The tracker's totals, with those of the episodes that have just ended put back."""
        totals, records = self._transform.totals, self._last_records
        if records and self.autoreset_mode is not AutoresetMode.SAME_STEP:
            # Where whole games are counted, a lost life ends an episode but leaves the totals.
            self._shown = [env for env in records if self._ended[env] and not totals.lengths[env]]
            self._last_records = {}
            for env in self._shown:
                totals.returns[env], totals.lengths[env] = records[env]["r"], records[env]["l"]
        return totals

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        observations, rewards, terminated, truncated, infos = step
        if self._shown:
            self._transform.forget(self._shown)
            self._shown = ()
        self._transform.step(observations, rewards, masks, {})
        if not (totals := self._transform.ended):
            return step
        if not (records := self._transform.finish(totals, _what_ended(infos, masks))):
            return step
        if masks.rows is None:
            self._last_records = records
        else:  # By place in the batch, and no longer by env.
            places = enumerate(masks.rows.tolist())
            records = {place: records[env] for place, env in places if env in records}
        self._on_episodes(records, infos, masks)
        ended = np.zeros(len(rewards), bool)
        columns = {key: np.zeros(len(rewards), int if key == "l" else float) for key in "rlt"}
        for row, record in records.items():  # For so few, this is quicker than indexing by a list.
            ended[row] = True
            for key, column in columns.items():
                column[row] = record[key]
        infos = {**infos, self._stats_key: columns, f"_{self._stats_key}": ended}
        return observations, rewards, terminated, truncated, infos

    def _on_episodes(self, records: dict[int, Info], infos: Info, masks: Masks) -> None:
        self._check_key_is_free(infos)


def _what_ended(infos: Info, masks: Masks) -> dict[int, Info]:
    """By env, what the last infos say of the episodes themselves. Mostly that is nothing."""
    last, found = last_infos(infos, masks), defaultdict[int, Info](dict)
    for key in last.keys() & ("worker_restarted", RETURN, LENGTH):
        for place in _core.rows_where(masks.dones & last.get(f"_{key}", True)):
            found[masks.envs(place)][key] = last[key][place]
    return found


class Monitor(RecordEpisodeStatistics, EpisodeLog):
    """Records episodes as RecordEpisodeStatistics does, and writes one log for all envs.

    It overwrites an ``episode`` entry that is in the infos already. In the log, ``t`` is the time
    since the start, as in every monitor log.

    Parameters
    ----------
    env : VectorEnv
        The batch to wrap.
    filename : str or path, optional
        Where to write, as for ResultsWriter. By default nothing is written.
    info_keywords : sequence of str
        Entries of each episode's last info, to be logged too.
    override_existing : bool
        False continues a log that is there already.
    buffer_length : int
        As for RecordEpisodeStatistics.
    """

    def __init__(
        self,
        env: AnyVectorEnv,
        filename: StrPath | None = None,
        info_keywords: Sequence[str] = (),
        *,
        override_existing: bool = True,
        buffer_length: int = 100,
    ) -> None:
        RecordEpisodeStatistics.__init__(self, env, buffer_length)
        EpisodeLog.__init__(self, filename, env_id_of(env), info_keywords, (), override_existing)

    def close(self, **kwargs: Any) -> None:
        try:
            self.env.close(**kwargs)
        finally:
            self._close_log()

    def _on_episodes(self, records: dict[int, Info], infos: Info, masks: Masks) -> None:
        each = split_infos(last_infos(infos, masks) if self.info_keywords else {}, len(masks.dones))
        for row, record in records.items():
            self._log_episode(round(record["r"], 6), record["l"], each[row])

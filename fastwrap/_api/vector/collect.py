"""Following, on the batch, the monitors that are inside its envs."""

from collections import defaultdict
from typing import Any

import numpy as np

from fastwrap import _core
from fastwrap._api.vector.base import AnyVectorEnv, last_infos
from fastwrap._api.vector.guard import GuardedAdapter
from fastwrap._api.vector.monitor import RecordEpisodeStatistics
from fastwrap._transforms.base import Masks
from fastwrap._transforms.chains.scores import is_record
from fastwrap._transforms.episodes import EpisodeTracker
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, VectorStep


class CollectEpisodes(RecordEpisodeStatistics):
    """Has the queues and the totals of RecordEpisodeStatistics, but takes them from the envs.

    With ``lifts``, the records of a same-step env are also put at the top of the infos, where a
    monitor of the batch would put them.
    """

    _traits: Any = Trait.NONE
    _saving = Saving(unsaved=("_lifts",))

    def __init__(self, env: AnyVectorEnv, *, lifts: bool) -> None:
        GuardedAdapter.__init__(self, env, lambda _: EpisodeTracker(env.num_envs, 100))
        self._stats_key = "episode"
        self._lifts = lifts

    episode_returns = property(lambda self: self._totals_so_far()[0])
    episode_lengths = property(lambda self: self._totals_so_far()[1])

    def _totals_so_far(self) -> list[Array]:
        base: Any = self.unwrapped
        return [np.array(column) for column in zip(*base.call("_totals_so_far"), strict=True)]

    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        if not (ended := _core.rows_where(masks.dones)):
            return step
        observations, rewards, terminated, truncated, infos = step
        last = last_infos(infos, masks)
        records: Any = last.get("episode")
        scored = [row for row in ended if is_record(records) and last["_episode"][row]]
        totals = [(masks.envs(x), records["r"][x], records["l"][x]) for x in scored]
        self._transform.finish(totals, defaultdict(dict))
        if scored and self._lifts:
            infos = {**infos, "episode": records, "_episode": last["_episode"]}
        return observations, rewards, terminated, truncated, infos

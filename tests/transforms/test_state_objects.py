"""The normalisers and the episode tracker that the wrappers of every API own."""

import numpy as np
import pytest

from fastwrap import RunningMeanStd
from fastwrap._transforms.episodes import EpisodeTracker
from fastwrap._transforms.normalize import ObservationNormalizer, RewardNormalizer

pytestmark = pytest.mark.light


def test_a_proposal_changes_nothing_until_it_is_committed():
    normalizer = RewardNormalizer(returns=np.ones(2), gamma=0.5)
    commit = normalizer.propose(np.array([1.0, 3.0]))
    assert (normalizer.returns.tolist(), normalizer.rms.count) == ([1, 1], 1e-4)
    commit()
    assert (normalizer.returns.tolist(), round(normalizer.rms.count)) == ([1.5, 3.5], 2)


def test_part_of_a_batch_is_like_a_whole_one_in_which_the_rest_did_not_act():
    rng = np.random.default_rng(0)
    by_rows, by_mask = (RewardNormalizer(returns=np.zeros(6)) for _ in range(2))
    for _ in range(50):
        rows, rewards, forget = rng.permutation(6)[:3], rng.normal(size=6), rng.random(6) < 0.2
        by_rows.propose(rewards[rows], forget[rows], rows=rows)()
        by_mask.propose(rewards, forget, np.isin(range(6), rows))()
        assert np.array_equal(by_rows.returns, by_mask.returns)
        assert by_rows.rms.var == pytest.approx(by_mask.rms.var, 1e-12)
    with pytest.raises(ValueError, match="reward of env 4"):
        by_rows.propose(np.array([0, np.nan]), rows=np.array([5, 4]))


def test_a_bad_entry_of_a_dict_leaves_every_entry_unchanged():
    normalizer = ObservationNormalizer({"a": RunningMeanStd(), "b": RunningMeanStd()})
    with pytest.raises(ValueError, match=r"observation\['b'\] of env 7"):
        normalizer.update({"a": np.ones(1), "b": np.array([np.inf])}, rows=np.array([7]))
    assert normalizer.rms["a"].count == 1e-4


def test_the_tracker_reports_episodes_by_env_id():
    tracker = EpisodeTracker(4, keep=9)
    assert tracker.add([1.0, 2.0], [False, False], infos=[{}] * 9, rows=np.array([3, 1])) == {}
    records = tracker.add([4.0, 8.0], [False, True], infos=[{}] * 9, rows=np.array([0, 3]))
    assert [(env, record["r"], record["l"]) for env, record in records.items()] == [(3, 9, 2)]
    assert (tracker.totals.returns.tolist(), list(tracker.returns)) == ([4, 2, 0, 0], [9])

"""evaluate and VecTensorboardMonitor follow one rule for what a score is."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fastwrap
from fastwrap import DummyVecEnv, VecMonitor, VecNormalize

from envs import Counter


def scores_of(venv):
    with fastwrap.VecTensorboardMonitor(venv, "board") as logged:
        evaluated = fastwrap.evaluate(lambda _: [0], logged, 2).returns.tolist()
    events = EventAccumulator("board", purge_orphaned_data=False).Reload()
    return evaluated, [each.value for each in events.Scalars("episode/return")]


@pytest.mark.parametrize(
    "wrap",
    [
        VecNormalize,
        lambda venv: VecMonitor(VecNormalize(venv)),
        lambda venv: VecNormalize(VecMonitor(venv)),
    ],
)
def test_scores_are_never_normalised(wrap):
    venv = wrap(DummyVecEnv([Counter]))
    venv.ret_rms.var = 100.0
    assert scores_of(venv) == ([6, 6], [6, 6])


def test_a_true_record_that_is_overwritten_is_warned_of():
    venv = VecMonitor(VecNormalize(VecMonitor(DummyVecEnv([Counter]))))
    venv.ret_rms.var = 100.0
    with pytest.warns(UserWarning, match="overwrites the true scores"):
        assert scores_of(venv) == ([6, 6], [6, 6])

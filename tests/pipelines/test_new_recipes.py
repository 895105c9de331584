"""A transform and a recipe that are written as the architecture page says work everywhere."""

import re
from functools import partial

import numpy as np
import pytest

import fastwrap
from fastwrap import vector
from fastwrap._pipelines import recipes

from support import TESTS
from twins import assert_restores

pytestmark = pytest.mark.light


@pytest.fixture(autouse=True)
def recipe(monkeypatch):
    page = (TESTS.parent / "docs/internals/architecture.md").read_text()
    namespace = {"__name__": recipes.__name__}
    exec(re.search(r"```py\n(.*?)```", page, re.S)[1], namespace)
    monkeypatch.setattr(recipes, "Smooth", namespace["Smooth"], raising=False)


def make(build, **options):
    return build("CartPole-v1", 3, seed=0, n_workers=0, **options)


def test_both_apis_give_the_moving_average_of_each_episode():
    same_step = partial(vector.make, autoreset_mode="SameStep")
    smooth = {"pipeline": "smooth", "weight": 0.25}
    with (
        make(fastwrap.make, pipeline="raw") as raw,
        make(fastwrap.make, **smooth) as venv,
        make(same_step, **smooth) as env,
    ):
        expected, endings = raw.reset(), 0
        np.testing.assert_array_equal([venv.reset(), env.reset()[0]], [expected] * 2)
        for _ in range(30):
            frames, _, dones, infos = raw.step([1] * 3)
            (ours, *_, own_infos), (theirs, *_, columns) = venv.step([1] * 3), env.step([1] * 3)
            for row in np.flatnonzero(dones):
                final = 0.75 * expected[row] + 0.25 * infos[row]["terminal_observation"]
                finals = own_infos[row]["terminal_observation"], columns["final_obs"][row]
                np.testing.assert_allclose(finals, [final] * 2, atol=1e-6)
                endings += 1
            expected = np.where(dones[:, None], frames, 0.75 * expected + 0.25 * frames)
            np.testing.assert_allclose([ours, theirs], [expected] * 2, atol=1e-6)
    assert endings > 3


@pytest.mark.parametrize("build", [fastwrap.make, vector.make])
def test_snapshots_restore_it(build):
    assert_restores(partial(make, build, pipeline="smooth"))

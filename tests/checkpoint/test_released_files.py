"""What a released version saved goes on to the steps and the weights that it had there."""

import json
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import fastwrap

import released
from support import TESTS

pytestmark = pytest.mark.filterwarnings("ignore:the run may not go on bit for bit")
each_version = pytest.mark.parametrize(
    "version", ["0.1.0", pytest.param("0.2.0", marks=pytest.mark.sweep)]
)


def stored(version, name):
    return zipfile.Path(TESTS / "fixtures" / f"saved-by-{version}.zip", name).read_bytes()


@each_version
@pytest.mark.parametrize("name", released.PIPELINES)
def test_snapshots(version, name):
    with closing(released.PIPELINES[name]()) as env:
        fastwrap.restore(env, stored(version, f"{name}.snapshot"))
        results = released.following(env, name)
    expected = json.loads(stored(version, f"{name}.json"))
    # Another CPU may round the last bits of a float32 in another way.
    right = released.RIGHT_IN.get(version, {}).get(name.partition("-")[2], slice(None))
    ours, theirs = (np.concatenate([row[right] for row in each]) for each in (results, expected))
    np.testing.assert_allclose(ours, theirs, 1e-5, 1e-4)


@each_version
@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_checkpoints_in_mid_run(version, name):
    Path("run").mkdir()
    Path("run/checkpoint.zip").write_bytes(stored(version, f"{name}.zip"))
    run = json.loads(zipfile.Path("run/checkpoint.zip", "run.json").read_text())
    assert 0 < run["num_timesteps"] < released.STEPS
    expected = json.loads(stored(version, f"{name}.json"))
    np.testing.assert_allclose(released.train(name, "run"), expected, atol=1e-6)


def test_what_0_1_0_normalised_unasked_names_the_option():
    version = "0.1.0"
    venv = fastwrap.make("CartPole-v1", 2, frame_stack=2)
    with venv, pytest.raises(ValueError, match="normalize=True"):
        fastwrap.restore(venv, stored(version, "make-cartpole.snapshot"))
    Path("run").mkdir()
    Path("run/checkpoint.zip").write_bytes(stored(version, "ppo.zip"))
    with pytest.raises(ValueError, match="normalize=True"):
        released.train("ppo", "run", normalize=False)

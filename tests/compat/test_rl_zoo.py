"""The real RL Zoo trains and replays under ``fastwrap exec``, by the commands in the docs."""

import os
import re
from pathlib import Path

import pytest
import torch
from stable_baselines3.common.save_util import load_from_zip_file

from support import TESTS, run_python, script_environment, write_script

PAGE = (TESTS.parent / "docs/get-started/migrate.md").read_text()

PROBE = """
    from stable_baselines3.common.callbacks import BaseCallback

    class Describe(BaseCallback):
        def _on_training_start(self):
            print("wrapper:", type(self.training_env).__module__, self.training_env.envs[0])
            print("buffer:", type(getattr(self.model, "replay_buffer", None)).__module__)

        def _on_step(self):
            return True
"""

# Games are cut short in the middle of a skip, where the stale frame feeds the value estimate.
ATARI = """
    atari:
      env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper]
      env_kwargs: {max_num_frames_per_episode: 101}
      frame_stack: 4
      policy: CnnPolicy
      n_envs: 2
      n_steps: 32
      n_epochs: 1
      n_timesteps: 128
      callback: probe.Describe
"""

NORMALISED = """
    Pendulum-v1:
      normalize: true
      policy: MlpPolicy
      policy_kwargs: dict(net_arch=[8])
      batch_size: 16
      gamma: 0.9
      n_steps: 3
      learning_starts: 180
      n_timesteps: 220
      callback: probe.Describe
"""


def zoo(*arguments):
    result = run_python(*arguments, env={**script_environment(), "OMP_NUM_THREADS": "1"})
    assert result.returncode == 0, result.stderr
    return result.stdout


def documented(module, algo):
    """Our own arguments in the page's command, and those that ``python`` would take."""
    found = re.search(rf"^fastwrap exec (.*)(-m {module} --algo {algo} .*)", PAGE, re.M)
    return ["-m", "fastwrap", "exec", *found[1].split()], found[2].split()


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("algo", "config"), [("ppo", ATARI), ("sac", NORMALISED)], ids=["ppo", "sac"]
)
def test_training_ends_with_the_same_weights_and_replays(algo, config):
    write_script(PROBE, "probe.py")
    tiny = ["--conf-file", write_script(config, "tiny.yml"), "--seed", "1", "--device", "cpu"]
    launcher, train = documented("rl_zoo3.train", algo)
    train += [*tiny, "--eval-freq", "-1"]
    ours, theirs = zoo(*launcher, *train), zoo(*train, "-f", "plain")
    assert "wrapper: fastwrap." in ours
    assert "wrapper: stable_baselines3." in theirs
    assert ("FusedSkipAndWarp" in ours) == (algo == "ppo")
    assert ("buffer: fastwrap." in ours) == (algo == "sac")

    [got], [expected] = (list(Path(top).glob("*/*/*.zip")) for top in ("logs", "plain"))
    weights = [load_from_zip_file(path, load_data=False)[1]["policy"] for path in (got, expected)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert sorted(os.listdir(got.parent)) == sorted(os.listdir(expected.parent))

    launcher, enjoy = documented("rl_zoo3.enjoy", algo)
    output = zoo(*launcher, *enjoy, "--no-render", "-n", "200", "--device", "cpu")
    assert re.search("Atari Episode Score|Loading running average.*Episode Reward", output, re.S)

"""A subclass of NormalizeObservation that overrides ``observations`` sees every observation."""

from functools import partial

import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from fastwrap import vector

from envs import Counter

pytestmark = pytest.mark.light


class Negated(vector.NormalizeObservation):
    def observations(self, observations):
        return -super().observations(observations)


def seen_by(wrapper, mode):
    fns = [partial(Counter, length, tag=length) for length in (2, 3)]
    with wrapper(vector.SyncVectorEnv(fns, autoreset_mode=mode)) as env:
        seen = list(env.reset()[0])
        for _ in range(7):
            observations, _, ended, _, infos = env.step([0, 0])
            seen += [*observations, *(infos["final_obs"][ended] if "final_obs" in infos else ())]
            if mode is AutoresetMode.DISABLED and ended.any():
                seen += list(env.reset(options={"reset_mask": ended})[0])
        return np.array(seen), env.obs_rms.count


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_override_gets_first_and_last_observations_and_each_counts_once(mode):
    plain, count = seen_by(vector.NormalizeObservation, mode)
    np.testing.assert_equal(seen_by(Negated, mode), (-plain, count))

"""Warning of episodes that an ``outer_wrapper`` ends, which the monitor inside it cannot record.

These checks go on the batch. One around each env would hide the user's wrapper from ``set_attr``.
Neither is used where a lost life ends an episode, as that rightly leaves no record.
"""

import warnings
from typing import Any

from fastwrap import _core
from fastwrap._chains.reading import has_lives
from fastwrap._chains.scores import (
    UNSEEN_ENDING,
)
from fastwrap._types import VecStep, VectorStep
from fastwrap._vec_env.base import VecEnv, VecEnvWrapper
from fastwrap._vector.base import MaskedWrapper, Masks

#: An episode's last info has one of these, unless the monitor has missed its end.
_ACCOUNTED_FOR = ("episode", "worker_restarted")


def checked_vec_env(venv: VecEnv) -> VecEnv:
    return venv if has_lives(venv) else _VecCheckEndings(venv)


def checked_vector_env(env: Any) -> Any:
    return env if has_lives(env) else _CheckEndings(env)


class _VecCheckEndings(VecEnvWrapper):
    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecStep:
        step = _, _, dones, infos = self.venv.step_wait()
        if any(infos[row].keys().isdisjoint(_ACCOUNTED_FOR) for row in _core.rows_where(dones)):
            warnings.warn(UNSEEN_ENDING, stacklevel=1)
        return step


class _CheckEndings(MaskedWrapper):
    def _after_step(self, step: VectorStep, masks: Masks) -> VectorStep:
        last = step[4].get("final_info", step[4])
        for row in _core.rows_where(masks.dones):
            if not any(key in last and last[f"_{key}"][row] for key in _ACCOUNTED_FOR):
                warnings.warn(UNSEEN_ENDING, stacklevel=1)
        return step

"""Finding where NaN and infinity first appear."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastwrap._api.vec_env.base import VecEnvWrapper
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Array, VecEnvLike, VecStep


class VecCheckNan(VecEnvWrapper):
    """Reports NaN and infinity, naming the env, the field, and whether the agent gave it.

    Parameters
    ----------
    venv : VecEnv
        The batch to wrap, which may be fastwrap's or another library's.
    raise_exception : bool
        Whether to raise ValueError, and not warn. Bad actions then never reach the envs.
    warn_once : bool
        Whether to stay silent after the first warning.
    check_inf : bool
        Whether infinity counts too.
    """

    _saving = Saving(keys={"has_warned": "_has_warned"})

    def __init__(
        self,
        venv: VecEnvLike,
        raise_exception: bool = False,
        warn_once: bool = True,
        check_inf: bool = True,
    ) -> None:
        super().__init__(venv)
        self.raise_exception, self.warn_once, self.check_inf = raise_exception, warn_once, check_inf
        self._has_warned = False

    def reset(self) -> Any:
        observations = self.venv.reset()
        self._check("the environment, at reset", observations=observations)
        return observations

    def step_async(self, actions: Any) -> None:
        batch = actions.detach().cpu() if hasattr(actions, "detach") else actions
        if isinstance(batch, tuple) and not hasattr(self.venv, "num_agents"):
            batch = list(batch)  # One action per env, and not one batch per part.
        self._check("the agent (the RL model)", actions=batch)
        self.venv.step_async(actions)

    def step_wait(self) -> VecStep:
        observations, rewards, dones, infos = self.venv.step_wait()
        self._check("the environment", observations=observations, rewards=np.transpose(rewards))
        return observations, rewards, dones, infos

    def check_array_value(self, name: str, value: Array) -> list[tuple[str, str]]:
        """List ``(name, "inf")`` and ``(name, "nan")``, for those that an array holds.

        Parameters
        ----------
        name : str
            What to call the array.
        value : ndarray
            The array.
        """
        tests = [("inf", np.isinf)] * self.check_inf + [("nan", np.isnan)]
        is_inexact = np.asarray(value).dtype.kind in "fc"
        return [(name, word) for word, test in tests if is_inexact and test(value).any()]

    def _check(self, source: str, **fields: Any) -> None:
        if self._has_warned and self.warn_once and not self.raise_exception:
            return
        found = [each for name, batch in fields.items() for each in self._scan(name, batch, None)]
        if found:
            message = f"found {', '.join(found)}. It came from {source}"
            if self.raise_exception:
                raise ValueError(message)
            self._has_warned = True
            warnings.warn(message, stacklevel=3)

    def _scan(self, name: str, value: Any, env: int | None) -> Iterator[str]:
        """``value`` is a batch if ``env`` is None, and otherwise that env's part of one."""
        if isinstance(value, Mapping | tuple):
            for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from self._scan(f"{name}.{key}", part, env)
        elif env is None and getattr(value, "dtype", object) == object:  # noqa: E721
            for row, part in enumerate(value):
                yield from self._scan(name, part, row)
        elif found := self.check_array_value(name, array := np.asarray(value)):
            parts = enumerate(array) if env is None else [(env, array)]
            places = [
                f"{word} in {field} of env {row}"
                for row, part in parts
                for field, word in self.check_array_value(name, part)
            ]
            yield from places or [f"{word} in {field}" for field, word in found]

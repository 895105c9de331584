"""The VectorEnv adapter of the engine."""

import multiprocessing
import operator
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from gymnasium import error
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_differing_spaces, batch_space

from fastwrap import _core
from fastwrap._api.vector.base import DISABLED, Closing, split_reset_mask
from fastwrap._checkpoint.statistics.chain import VectorChain
from fastwrap._engine.engine import RESETTING, STEPPING, BusyError, PendingCall
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Convention
from fastwrap._engine.partial import PartialBatches
from fastwrap._engine.schedule import LockStep
from fastwrap._engine.start import start_schedule
from fastwrap._utils.errors import closed_on_error
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import EnvFactory, Info, Reset, Space, VectorStep

Seed = int | Sequence[int | None] | None

_NAMES = {RESETTING: "reset", STEPPING: "step", None: None}


class EngineVectorEnv(Closing, VectorChain, VectorEnv[Any, Any, Any]):
    """Its results are the same in every layout. ``seed`` is for each env's first reset."""

    _convention = Convention("", reset_keywords=("seed", "options"), packs_infos=True)
    #: How often results have been taken. By this a wrapper can tell that it has missed some.
    _moves = 0
    _saving = Saving(
        keys={"schedule": "_schedule", "first_seeds": "_first_seeds", "moves": "_moves"},
        unsaved=("_engine", "_call", "copy", "_env_id", "_has_objects", "_rows_per_env"),
    )

    def __init__(
        self,
        env_fns: Iterable[EnvFactory],
        layout: Layout,
        autoreset_mode: str | AutoresetMode,
        copy: bool = True,
        observation_mode: Any = "same",
        *,
        seed: int | None = None,
    ) -> None:
        self.env_fns: Sequence[EnvFactory] = list(env_fns)
        self.copy, self.observation_mode = copy, observation_mode
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        if observation_mode == "different" and layout.overlaps:
            raise ValueError("with spares or a batch_size, rows cannot have spaces of their own")
        convention = self._convention._replace(autoreset=self.autoreset_mode.value)
        self._schedule = start_schedule(self.env_fns, layout, convention)
        self._engine = self._schedule.engine
        self._call: PendingCall | None = None
        self._has_objects = self._engine.buffers.has_objects
        self._rows_per_env = self._engine.buffers.rows_per_env
        first = self._engine.descriptions[0]
        self.num_envs, self.render_mode = len(self._schedule.rows), first.render_mode
        #: How many envs a result has, or None in lock step.
        self.batch_size = layout.batch_size
        self._env_id, self._first_seeds = first.env_id, dict(enumerate(self._seeds(seed)))
        self.metadata = {**first.metadata, "autoreset_mode": self.autoreset_mode}
        self.single_action_space = first.action_space
        self.action_space = batch_space(first.action_space, self.batch_size or self.num_envs)
        with closed_on_error(self._engine):
            self.observation_space, self.single_observation_space = self._observation_spaces()

    def _observation_spaces(self) -> tuple[Space, Space]:
        descriptions, mode = self._engine.descriptions, self.observation_mode
        each = [description.observation_space for description in descriptions]
        if any(d.action_space != self.single_action_space for d in descriptions):
            raise RuntimeError(f"every env must have the action space {self.single_action_space}")
        if isinstance(mode, tuple) and len(mode) == 2:
            return mode
        if mode == "different":
            return batch_differing_spaces(each), each[0]
        if mode != "same":
            raise ValueError(
                "observation_mode must be 'same', 'different' or (batched space, single space); "
                f"got {mode!r}"
            )
        if any(space != each[0] for space in each):
            raise RuntimeError("the observation spaces differ; pass observation_mode='different'")
        return batch_space(each[0], self.batch_size or self.num_envs), each[0]

    @property
    def np_random_seed(self) -> Any:
        return self.get_attr("np_random_seed")

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        return self.get_attr("np_random")

    def reset(self, *, seed: Seed = None, options: Info | None = None) -> Reset:
        """Reset every env, or those in ``options["reset_mask"]``. What is under way is dropped."""
        self._call = None
        self._send_reset(seed, options)
        return self.reset_wait()

    def reset_async(self, seed: Seed = None, options: Info | None = None) -> None:
        """Start a reset, which ``reset_wait`` finishes.

        Parameters
        ----------
        seed : int or list of int, optional
            Env ``i`` gets ``seed + i``, or the list's entry.
        options : dict, optional
            Passed to each env's ``reset``.
        """
        self._check_idle("reset_async")
        self._send_reset(seed, options)

    def reset_wait(self, timeout: float | None = None) -> Reset:
        """The observations and infos of the reset that was started.

        Parameters
        ----------
        timeout : float, optional
            The seconds after which to raise ``multiprocessing.TimeoutError``. The envs go on.
        """
        observations, *_, infos = self._finish("reset", timeout)
        return observations, infos

    def step(self, actions: Any, env_id: Any = None) -> VectorStep:
        """Step every env. With a ``batch_size``, this is ``send`` and then ``recv``."""
        try:
            if env_id is None:
                self.step_async(actions)
            else:
                self.send(actions, env_id)
            return self.step_wait()
        except KeyboardInterrupt as interrupt:  # It may have come between the two.
            self._engine.interrupt(interrupt)
            raise

    def step_async(self, actions: Any) -> None:
        """Start a step, which ``step_wait`` finishes.

        Parameters
        ----------
        actions : array_like
            One for each env.
        """
        schedule = self._schedule
        if not isinstance(schedule, LockStep):
            self.send(actions)
            return
        if self._call or self.autoreset_mode is DISABLED:
            self._check_idle("step_async")
            if ended := schedule.ended_rows():
                raise error.ResetNeeded(f"envs {ended} have ended; reset them with a reset_mask")
        try:
            schedule.send_step(self._engine.actions.split(actions, self.num_envs))
        except BusyError:
            raise _already_pending("step_async", self._pending or "step") from None

    def step_wait(self, timeout: float | None = None) -> VectorStep:
        """The five values of the step that was started.

        Parameters
        ----------
        timeout : float, optional
            The seconds after which to raise ``multiprocessing.TimeoutError``. The envs go on.
        """
        return self._finish("step", timeout)

    def async_reset(self, seed: Seed = None, options: Info | None = None) -> None:
        """Start to reset every env, dropping what is under way. This needs a ``batch_size``.

        Parameters
        ----------
        seed : int or list of int, optional
            Env ``i`` gets ``seed + i``, or the list's entry.
        options : dict, optional
            Passed to each env's ``reset``.
        """
        self._partial_batches("async_reset")
        self._call = None
        self._send_reset(seed, options)

    def send(self, actions: Any, env_id: Any = None) -> None:
        """Start to step some envs. This needs a ``batch_size``.

        Parameters
        ----------
        actions : array_like
            One for each env named.
        env_id : list of int, optional
            Envs that ``recv`` has returned. By default, the batch that it returned last.

        Raises
        ------
        ValueError
            If an id is repeated or unknown.
        gymnasium.error.AlreadyPendingCallError
            If an env is busy.
        """
        schedule = self._partial_batches("send")
        try:
            envs = schedule.choose(env_id)
            schedule.send_step(envs, self._engine.actions.split(actions, len(envs)))
        except KeyboardInterrupt as interrupt:  # The caller cannot tell which envs were sent.
            self._engine.interrupt(interrupt)
            raise

    def recv(self, timeout: float | None = None) -> VectorStep:
        """The five values of a step, for the next ``batch_size`` envs, named in ``info["env_id"]``.

        The result of a reset has a reward of 0, and neither flag.

        Parameters
        ----------
        timeout : float, optional
            The seconds after which to raise ``multiprocessing.TimeoutError``. The envs go on.

        Raises
        ------
        gymnasium.error.NoAsyncCallError
            If too few envs are at work ever to fill a batch.
        """
        self._partial_batches("recv")
        try:
            return self._finish("step", timeout)
        except KeyboardInterrupt as interrupt:  # A batch that was taken may never reach the caller.
            self._engine.interrupt(interrupt)
            raise

    def set_default_options(self, options: list[Info | None] | Info | None) -> None:
        """Pass ``options`` to every reset that is given none, the automatic ones included.

        Parameters
        ----------
        options : dict, list of dict, or None
            One dict for all envs, or one for each. None goes back to having no options.
        """
        self._schedule.set_default_options(options)

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Each env's attribute ``name``, called with the arguments if it is callable."""
        self.call_async(name, *args, **kwargs)
        return self.call_wait()

    def call_async(self, name: str, /, *args: Any, **kwargs: Any) -> None:
        """Start a ``call``, which ``call_wait`` finishes.

        Parameters
        ----------
        name : str
            The attribute of each env.
        *args, **kwargs
            Passed to it, if it is callable.
        """
        self._send_call("get_or_call", None, [(name, args, kwargs)] * self.num_envs)

    def call_wait(self, timeout: float | None = None) -> tuple[Any, ...]:
        """Each env's result of the call that was started.

        Parameters
        ----------
        timeout : float, optional
            The seconds after which to raise ``multiprocessing.TimeoutError``. The envs go on.
        """
        self._check_pending("call")
        call, self._call = self._call, None
        assert call is not None
        if not self._engine.wait(call.missing, timeout):
            self._call = call
            raise _timed_out("call", timeout)
        return tuple(call.results())

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self._call_rows("get_or_call", [(name, (), {})] * self.num_envs)

    def set_attr(self, name: str, values: Any) -> None:
        """Set ``name`` on the wrapper that has it. A list or a tuple holds one value per env."""
        if not isinstance(values, list | tuple):
            self._send_call("set_on_owner", None, [(name, values)] * self.num_envs)
            self.call_wait()
        elif len(values) == self.num_envs:
            self._call_rows("set_on_owner", [(name, value) for value in values])
        else:
            raise ValueError(f"expected one value, or {self.num_envs}; got {len(values)}")

    def render(self) -> tuple[Any, ...]:
        return self._call_rows("render", [()] * self.num_envs)

    def close_extras(self, timeout: float | None = None, terminate: bool = False, **_: Any) -> None:
        """The arguments are Gymnasium's. They have no effect, as closing is always bounded."""
        if hasattr(self, "_engine"):
            self._engine.close()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({'; '.join(self._engine.describe())})"

    def _seeds(self, seed: Seed) -> list[int | None]:
        count = self.num_envs
        if seed is None or isinstance(seed, int | np.integer):
            envs = (row // self._rows_per_env for row in range(count))
            return [None if seed is None else operator.index(seed) + env for env in envs]
        seeds = [None if one is None else operator.index(one) for one in seed]
        if len(seeds) != count:
            raise ValueError(f"expected one seed, or {count}; got {len(seeds)}")
        return seeds

    def _send_reset(self, seed: Seed, options: Info | None) -> None:
        given = self._seeds(seed)
        mask, options = split_reset_mask(options, self.num_envs)
        rows = _core.rows_where(mask)
        seeds = [self._first_seeds.get(row) if given[row] is None else given[row] for row in rows]
        if len(rows) == self.num_envs:
            self._schedule.send_reset(seeds, [options] * len(rows))
        elif not isinstance(self._schedule, LockStep):
            raise ValueError("a reset_mask cannot be used with a batch_size")
        elif self._schedule.pending is None:
            self._schedule.send_partial_reset(rows, seeds, [options] * len(rows))
        else:
            raise error.ResetNeeded("a step or reset is under way; call reset(), for every env")
        for row in rows:
            self._first_seeds.pop(row, None)

    def _finish(self, what: str, timeout: float | None) -> VectorStep:
        schedule = self._schedule
        if isinstance(schedule, LockStep) and _NAMES[schedule.pending] != what:
            self._check_pending(what)
        if timeout is not None and not schedule.wait(timeout):
            raise _timed_out(what, timeout)
        self._moves += 1
        # Shared buffers are never handed out: a kept view would change under the caller's hands.
        batch = schedule.finish(copy=self.copy or bool(self._engine.shards.allocate))
        leaves, columns = batch.observations, batch.info_columns()
        if self._has_objects:
            leaves = [tuple(leaf) if leaf.dtype.hasobject else leaf for leaf in leaves]  # type: ignore[misc]
        if isinstance(schedule, PartialBatches):
            if "env_id" in columns:
                warnings.warn("the batch's info['env_id'] replaces the envs' own", stacklevel=2)
            columns["env_id"], columns["_env_id"] = _core.id_column(schedule.latest)
        observations = self._engine.tree.build(leaves)
        return observations, batch.rewards, batch.terminated, batch.truncated, columns

    def _has_moved_since(self, moves: int) -> bool:
        """Envs that are broken refuse to go on by themselves, and say why."""
        return self._moves != moves and self._engine.is_usable

    def _partial_batches(self, method: str) -> PartialBatches:
        if not isinstance(self._schedule, PartialBatches):
            raise ValueError(f"{method} is for envs that were made with a batch_size")
        return self._schedule

    def _send_call(
        self, command: str, rows: list[int] | None, arguments: list[tuple[Any, ...]]
    ) -> None:
        self._check_idle("call_async")
        self._call = self._schedule.send_call(command, rows, arguments)

    def _call_rows(self, command: str, arguments: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        self._send_call(command, list(range(self.num_envs)), arguments)
        return self.call_wait()

    @property
    def _pending(self) -> str | None:
        self._engine.check_usable()
        if self._call:
            return "call"
        return _NAMES[self._schedule.pending] if isinstance(self._schedule, LockStep) else None

    def _check_idle(self, method: str) -> None:
        if pending := self._pending:
            raise _already_pending(method, pending)

    def _check_pending(self, what: str) -> None:
        if self._pending != what:
            raise error.NoAsyncCallError(f"{what}_wait was called without {what}_async", what)


def _already_pending(method: str, pending: str) -> Exception:
    message = f"{method} was called while a {pending} is under way"
    return error.AlreadyPendingCallError(message, pending)


def _timed_out(what: str, timeout: float | None) -> Exception:
    return multiprocessing.TimeoutError(f"{what}_wait timed out after {timeout} second(s)")

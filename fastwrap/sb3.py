"""Training with Stable-Baselines3 that survives being killed. Importing this imports SB3."""

import inspect
import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from fastwrap._checkpoint.runs.folder import Checkpoint, RunFolder, has_replay_buffer
from fastwrap._checkpoint.runs.settings import (
    check_same_data,
    check_same_run,
    env_arguments,
    given_to_run,
    settings_of,
)
from fastwrap._checkpoint.runs.state import RunState
from fastwrap._checkpoint.snapshots.packing import Limits
from fastwrap._checkpoint.snapshots.tables import MAX_EXPANSION
from fastwrap._logs.files import Phase
from fastwrap._pipelines.pipeline import Pipeline
from fastwrap._utils.checks import require, whole_number
from fastwrap._utils.saving import InexactError
from fastwrap._utils.types import StrPath

if TYPE_CHECKING:
    from stable_baselines3.common import callbacks, logger
    from stable_baselines3.common import off_policy_algorithm as off_policy
    from stable_baselines3.common import on_policy_algorithm as on_policy
    from stable_baselines3.common.base_class import BaseAlgorithm
else:
    callbacks, logger, off_policy, on_policy = (
        require(f"stable_baselines3.common.{name}", "sb3")
        for name in ("callbacks", "logger", "off_policy_algorithm", "on_policy_algorithm")
    )

__all__ = ["learn"]

_Model = TypeVar("_Model", bound="BaseAlgorithm")
_TERMINATED = 128 + signal.SIGTERM


def learn(
    model: _Model,
    total_timesteps: int,
    folder: StrPath,
    every: int = 100_000,
    callback: Any = None,
    *,
    trust: bool = False,
    max_expansion: int = MAX_EXPANSION,
    **options: Any,
) -> _Model:
    """``model.learn``, which starts a run or resumes the one in ``folder``.

    However often a script is killed and run again, it ends with the weights, logs and videos of an
    unbroken run. On SIGTERM it saves at the start of the next rollout, and exits with status 143.
    A run that has finished is loaded, and not trained.

    Parameters
    ----------
    model : BaseAlgorithm
        A new model, built with its env by the same code each time. The env must be one that
        ``fastwrap.snapshot`` takes.
    total_timesteps : int
        The length of the whole run. With a larger one than before, the run goes on to that.
    folder : str or path
        Where ``checkpoint.zip`` is kept, and ``model.zip`` is left at the end, with
        ``pipeline.json`` if the env is from ``make``. It may hold the
        run's logs too.
    every : int
        It saves at the start of each job, at the end, and at the first rollout after so many more
        steps.
    callback : BaseCallback, list or callable, optional
        As for ``model.learn``. Their attributes are saved too, with an EvalCallback's env. After
        one has stopped the run, the next call may have other callbacks.
    trust, max_expansion
        As for ``fastwrap.restore``. Without ``trust``, no code from the checkpoint runs.
    **options
        Passed to ``model.learn``, such as ``log_interval`` and ``progress_bar``.

    Returns
    -------
    BaseAlgorithm
        ``model``, trained.

    Raises
    ------
    ValueError
        If the checkpoint is damaged or of other settings or data, or the run cannot be saved.
    RuntimeError
        If another process is training in ``folder``.
    """
    total, every = whole_number("total_timesteps", total_timesteps), whole_number("every", every)
    if model.env is None:
        raise ValueError("the model has no env to learn in")
    if not isinstance(model, on_policy.OnPolicyAlgorithm | off_policy.OffPolicyAlgorithm):
        raise ValueError(
            f"{type(model).__name__} cannot be resumed exactly, as it has a training loop of its "
            "own, whose local variables no checkpoint sees. Use model.learn and model.save"
        )
    if "reset_num_timesteps" in options:
        raise TypeError("learn takes no reset_num_timesteps: the folder says where the run stands")
    limits = Limits.checked(trust, max_expansion)
    with closing(RunFolder(folder)) as run, _noting_sigterm() as is_ending:
        _Job(model, _as_one(callback), run, total, every, is_ending, limits).run(options)
        if is_ending.is_set():
            raise SystemExit(_TERMINATED)
    return model


class _Job(callbacks.CallbackList):
    """One process's part of a run. It saves and restores around the user's callback."""

    def __init__(
        self,
        model: Any,
        callback: callbacks.BaseCallback,
        run: RunFolder,
        total: int,
        every: int,
        is_ending: threading.Event,
        limits: Limits,
    ) -> None:
        super().__init__([callback])
        self.model, self._state = model, RunState(model, callback)
        self._run, self._total, self._every, self._is_ending = run, total, every, is_ending
        self._settings = settings_of(model, total, callback)
        self._arguments = env_arguments(model.env)
        #: The checkpoint, until it has been restored.
        self._saved, self._limits = run.read(limits.max_expansion), limits
        self._given = given_to_run(model.env, self._state.callbacks)
        if self._saved:
            check_same_run(run.path, self._saved, self._settings, self._arguments)
            self._given = check_same_data(run.path, self._saved, self._given)
        self._due, self._was_stopped = 0, False
        self._log_interval: int | None = None
        self._has_own_logger = model._custom_logger

    def run(self, options: dict[str, Any]) -> None:
        model: Any = self.model
        saved = self._saved
        if saved and has_replay_buffer(model):
            self._run.load_replay_buffer(model, trust=self._limits.trust)
        if saved and saved.has_reached(self._total):
            self._restore(Phase.FINISHED)
            if self._run.is_writable and not self._run.model_path.exists():
                self._write_results()
            return
        # SB3 would count each job's rollouts from 0, so we write its logs in its place.
        if isinstance(model, on_policy.OnPolicyAlgorithm):
            usual = inspect.signature(model.learn).parameters.get("log_interval")
            self._log_interval = options.get("log_interval", usual.default if usual else 1)
            options = {**options, "log_interval": None}
        model.num_timesteps = done = saved.num_timesteps if saved else 0
        if saved and saved.tensorboard_run and model.tensorboard_log and not model._custom_logger:
            # SB3 would go on in the latest subfolder, which may be another seed's.
            board = os.path.join(model.tensorboard_log, os.path.basename(saved.tensorboard_run))
            formats = ["stdout"] * (model.verbose >= 1) + ["tensorboard"]
            model.set_logger(logger.configure(board, formats))
        model.learn(self._total - done, self, reset_num_timesteps=not done, **options)
        self._write_results()  # First, so that a finished run always has its model.
        if self._was_stopped:
            self._run.mark_as_stopped()
        else:
            self._save(is_finished=True)

    def _write_results(self) -> None:
        """The model, and its pipeline if it has one. That comes first, so it is never stale."""
        path = self._run.model_path.with_name("pipeline.json")
        try:
            pipeline = Pipeline.of(self.model.get_env())
        except (TypeError, ValueError):  # The env is not from make, or has wrappers around that.
            path.unlink(missing_ok=True)
        else:
            pipeline.save(path)
        self._run.write_model(self.model)

    def _on_training_start(self) -> None:
        """SB3 has reset the noise and the callbacks by now, and has not begun the next rollout."""
        self.model._custom_logger = self._has_own_logger
        super()._on_training_start()
        if self._saved and self._saved.is_finished:
            self._restore(Phase.EXTENDED)

    def _on_rollout_start(self) -> None:
        is_ending = self._is_ending.is_set()
        if self._saved:
            self._restore(Phase.INTERRUPTED)
        # A job saves before its first step, so that the checkpoint knows of that job's files.
        if is_ending or self.model.num_timesteps >= self._due:
            self._save()
        if is_ending:
            raise SystemExit(_TERMINATED)
        super()._on_rollout_start()

    def _on_step(self) -> bool:
        goes_on = super()._on_step()
        self._was_stopped = not goes_on
        return goes_on

    def _on_rollout_end(self) -> None:
        super()._on_rollout_end()
        model: Any = self.model
        if self._log_interval:
            iteration = model.num_timesteps // (model.n_steps * model.n_envs)
            if iteration % self._log_interval == 0:
                model.dump_logs(iteration)

    def _restore(self, phase: Phase) -> None:
        assert self._saved is not None
        try:
            self._state.restore(self._saved, phase, self._limits)
        except InexactError as error:
            raise ValueError(
                f"cannot resume from the checkpoint {self._run.path}: {error}"
            ) from None
        self.model._total_timesteps, self.model._num_timesteps_at_start = self._total, 0
        self.model.start_time = time.time_ns() - round(1e9 * self._saved.seconds)
        self._saved = None

    def _save(self, *, is_finished: bool = False) -> None:
        model = self.model
        has_own_board = model.tensorboard_log is not None and not model._custom_logger
        self._given = given_to_run(model.env, self._state.callbacks, self._given)
        checkpoint = Checkpoint(
            model.num_timesteps,
            is_finished,
            self._settings,
            *self._state.save(is_last=is_finished),
            env_arguments=self._arguments,
            callbacks=list(self._state.callbacks),
            given=self._given,
            seconds=(time.time_ns() - model.start_time) / 1e9,
            tensorboard_run=os.path.basename(model.logger.dir or "") if has_own_board else None,
        )
        self._run.write(checkpoint, model)
        self._due = model.num_timesteps + self._every


def _as_one(callback: Any) -> callbacks.BaseCallback:
    if isinstance(callback, list):
        return callbacks.CallbackList(callback)
    if isinstance(callback, callbacks.BaseCallback):
        return callback
    return callbacks.ConvertCallback(callback)


@contextmanager
def _noting_sigterm() -> Iterator[threading.Event]:
    """Only the main thread can handle signals. In any other, SIGTERM acts as it would have."""
    has_come = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield has_come
        return
    before = signal.signal(signal.SIGTERM, lambda *_: has_come.set())
    try:
        yield has_come
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)

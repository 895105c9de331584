"""Training with Stable-Baselines3 that survives being killed. Importing this imports SB3."""

import signal
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from fastwrap._checkpoint.runs.folder import Checkpoint, RunFolder, has_replay_buffer
from fastwrap._checkpoint.runs.settings import env_arguments, settings_of
from fastwrap._checkpoint.runs.state import RunState
from fastwrap._checkpoint.snapshots.identity import difference
from fastwrap._utils.checks import require, whole_number
from fastwrap._utils.types import StrPath

if TYPE_CHECKING:
    from stable_baselines3.common import callbacks
    from stable_baselines3.common.base_class import BaseAlgorithm
else:
    callbacks = require("stable_baselines3.common.callbacks", "sb3")

__all__ = ["learn"]

_Model = TypeVar("_Model", bound="BaseAlgorithm")
_TERMINATED = 128 + signal.SIGTERM


def learn(
    model: _Model,
    total_timesteps: int,
    folder: StrPath,
    every: int = 100_000,
    callback: Any = None,
    **options: Any,
) -> _Model:
    """``model.learn``, which starts a run or resumes the one in ``folder``.

    However often a script is killed and run again, it ends with the weights of an unbroken run.
    On SIGTERM it saves at the start of the next rollout, and exits with status 143. A run that has
    finished is loaded, and not trained. A checkpoint can run code, so use only your own.

    Parameters
    ----------
    model : BaseAlgorithm
        A new model, built with its env by the same code each time. The env must be one that
        ``fastwrap.snapshot`` takes.
    total_timesteps : int
        The length of the whole run.
    folder : str or path
        Where ``checkpoint.zip`` is kept. It may hold the run's logs too.
    every : int
        It saves at the start, at the end, and at the first rollout after so many more steps.
    callback : BaseCallback, list or callable, optional
        As for ``model.learn``. Their attributes are saved too, with an EvalCallback's env.
    **options
        Passed to ``model.learn``, such as ``log_interval`` and ``progress_bar``.

    Returns
    -------
    BaseAlgorithm
        ``model``, trained.

    Raises
    ------
    ValueError
        If the checkpoint is damaged or is of other settings, or the run cannot be saved exactly.
    RuntimeError
        If another process is training in ``folder``.
    """
    total, every = whole_number("total_timesteps", total_timesteps), whole_number("every", every)
    if model.env is None:
        raise ValueError("the model has no env to learn in")
    if "reset_num_timesteps" in options:
        raise TypeError("learn takes no reset_num_timesteps: the folder says where the run stands")
    with closing(RunFolder(folder)) as run, _noting_sigterm() as is_ending:
        checkpointer = _Checkpointer(model, _as_one(callback), run, total, every, is_ending)
        if checkpointer.saved and has_replay_buffer(model):
            run.load_replay_buffer(model)
        if checkpointer.saved and checkpointer.saved.is_finished:
            checkpointer.restore()
        else:
            model.num_timesteps = done = (
                checkpointer.saved.num_timesteps if checkpointer.saved else 0
            )
            both = [checkpointer, checkpointer.callback]
            model.learn(total - done, both, reset_num_timesteps=not done, **options)
            checkpointer.save(is_finished=True)
        if is_ending.is_set():
            raise SystemExit(_TERMINATED)
    return model


class _Checkpointer(callbacks.BaseCallback):
    """Restores at the first rollout's start, as ``learn`` resets noise and callbacks before it."""

    def __init__(
        self,
        model: "BaseAlgorithm",
        callback: callbacks.BaseCallback,
        run: RunFolder,
        total: int,
        every: int,
        is_ending: threading.Event,
    ) -> None:
        super().__init__()
        self.model, self.callback, self._state = model, callback, RunState(model, callback)
        self._run, self._every, self._is_ending = run, every, is_ending
        self._settings = settings_of(model, total, callback)
        #: The checkpoint, until it has been restored.
        self.saved = run.read()
        if self.saved and (differs := difference(self.saved.settings, self._settings)):
            raise ValueError(f"{run.path} is of another run: {differs}. Use a new folder")
        arguments = env_arguments(model.env)
        self._arguments = self.saved.env_arguments if self.saved else arguments
        # No error, since an env may draw such a value afresh each time that it is built.
        if self._arguments and (differs := difference(self._arguments, arguments)):
            warnings.warn(
                f"the env is not built as that of {run.path} was: {differs}. The run goes on with "
                "the checkpoint's values. For a run with the new ones, use a new folder",
                stacklevel=3,
            )
        self._due = 0

    def restore(self) -> None:
        assert self.saved is not None
        self._state.restore(self.saved.state)
        self.saved, self._due = None, self.model.num_timesteps + self._every

    def save(self, *, is_finished: bool = False) -> None:
        steps = self.model.num_timesteps
        state = self._state.save()
        checkpoint = Checkpoint(steps, is_finished, self._settings, state, self._arguments)
        self._run.write(checkpoint, self.model)
        self._due = steps + self._every

    def _on_rollout_start(self) -> None:
        is_ending = self._is_ending.is_set()
        if self.saved:
            self.restore()
        elif is_ending or self.model.num_timesteps >= self._due:
            self.save()
        if is_ending:
            raise SystemExit(_TERMINATED)

    def _on_step(self) -> bool:
        return True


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

"""All that the rest of a run depends on, but for its replay buffer."""

import inspect
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

import numpy as np

from fastwrap._checkpoint.runs.folder import Checkpoint
from fastwrap._checkpoint.runs.outputs import restore_outputs, save_outputs
from fastwrap._checkpoint.runs.settings import callbacks_by_key
from fastwrap._checkpoint.snapshots import packing
from fastwrap._logs.files import Files, Phase
from fastwrap._utils.saving import InexactError, Saving


class _Globals:
    """The generators of the process, and its threads, by whose number torch rounds."""

    def _save(self) -> dict[str, Any]:
        torch = sys.modules["torch"]
        return {
            "python": random.getstate(),
            "numpy": np.random.get_state(legacy=False),
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
            "threads": torch.get_num_threads(),
        }

    def _check(self, state: dict[str, Any]) -> None:
        if (threads := sys.modules["torch"].get_num_threads()) != state["threads"]:
            packing.warn_of([f"torch had {state['threads']} thread(s), and now has {threads}"])

    def _load(self, state: dict[str, Any]) -> None:
        torch = sys.modules["torch"]
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        torch.set_rng_state(state["torch"])
        torch.cuda.set_rng_state_all(state["cuda"][: torch.cuda.device_count()])

    _saving = Saving(save=_save, check=_check, load=_load)


class RunState:
    """Only at the start of a rollout is none of it in SB3's local variables."""

    def __init__(self, model: Any, callback: Any) -> None:
        self._model, self._callback = model, callback
        self.callbacks = callbacks_by_key(callback)

    def save(self, *, is_last: bool) -> tuple[bytes, dict[str, Files]]:
        """The snapshot, and the outputs."""
        try:
            with _unlinked(self.callbacks.values()):
                unlogged = {name: dict(values) for name, values in self._unlogged().items()}
                state = packing.dumps(self._root() | unlogged | self.callbacks)
        except InexactError as error:
            raise ValueError(f"cannot save the run: {error}") from None
        return state, save_outputs(self._owners(list(self.callbacks)), is_last)

    def restore(self, saved: Checkpoint, phase: Phase, limits: packing.Limits) -> None:
        """A callback that the checkpoint does not know starts afresh."""
        keys = saved.callbacks or []
        if not saved.was_stopped and len(keys) == len(self.callbacks):  # The settings agree.
            self.callbacks = dict(zip(keys, self.callbacks.values(), strict=True))
        known = {key: self.callbacks[key] for key in keys if key in self.callbacks}
        unlogged = self._unlogged()
        root = self._root() | ({"callback": self._callback} if saved.callbacks is None else known)
        # First, as the script may have emptied its logs, and the snapshot checks them.
        restore_outputs(self._owners(keys), saved.outputs, phase)
        with _unlinked(known.values()):
            packing.restore(root, saved.state, limits, without=set(keys) - known.keys())
        for name, values in unlogged.items():
            values.clear()
            values.update(root.get(name, ()))
        _move_optimizers(self._model)

    def _root(self) -> dict[str, Any]:
        # The model's spaces may be its first env's, and then it is the model's states that count.
        return {
            "env": self._model.env,
            "model": self._model,
            "rollout_buffer": getattr(self._model, "rollout_buffer", None),
            "globals": _Globals(),
        }

    def _unlogged(self) -> dict[str, Any]:
        """What the logger has been given since it last wrote, such as the latest losses."""
        logger = getattr(self._model, "_logger", None)
        names = ("name_to_value", "name_to_count", "name_to_excluded")
        return {name: getattr(logger, name, {}) for name in names}

    def _owners(self, keys: list[str]) -> list[Any]:
        """Whatever may have outputs. A callback that is gone keeps its place."""
        callbacks = [self.callbacks.get(key) for key in keys]
        each = [x for c in callbacks for x in (c, getattr(c, "eval_env", None))]
        return [self._model.env, getattr(self._model, "_logger", None), *each]


@contextmanager
def _unlinked(callbacks: Iterable[Any]) -> Iterator[None]:
    """Hide how callbacks call each other. That is no state, as the script builds it anew."""
    links = [
        (each, name, vars(each).pop(name))
        for each in callbacks
        for name in ("parent", "callback", "callback_on_new_best", "callbacks")
        if name in vars(each) and _is_link(vars(each)[name])
    ]
    try:
        yield
    finally:
        for each, name, value in links:
            setattr(each, name, value)


def _is_link(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_is_link, value))
    return value is None or hasattr(value, "on_step") or inspect.isfunction(value)


def _move_optimizers(model: Any) -> None:
    """Loading its own state puts that on its weights' device, which may not be the checkpoint's."""
    for name in model._get_torch_save_params()[0]:
        if isinstance(each := attrgetter(name)(model), sys.modules["torch"].optim.Optimizer):
            each.load_state_dict(each.state_dict())

"""All that the rest of a run depends on, but for its replay buffer."""

import random
import sys
from typing import Any

import numpy as np

from fastwrap._checkpoint.snapshots import packing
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
        # The model's spaces may be its first env's, and then it is the model's states that count.
        self._root = {
            "env": model.env,
            "model": model,
            "rollout_buffer": getattr(model, "rollout_buffer", None),
            "callback": callback,
            "globals": _Globals(),
        }

    def save(self) -> bytes:
        try:
            return packing.dumps(self._root)
        except InexactError as error:
            raise ValueError(f"cannot save the run: {error}") from None

    def restore(self, data: bytes) -> None:
        try:
            commit, differences = packing.prepare(self._root, data)
            packing.warn_of(differences)
            commit()
        except InexactError as error:
            raise ValueError(f"cannot resume from the checkpoint: {error}") from None

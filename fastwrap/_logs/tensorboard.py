"""How far a folder of TensorBoard's event files has come, for whoever continues it."""

import os
import warnings
from pathlib import Path

from fastwrap._utils.checks import require
from fastwrap._utils.types import StrPath


def last_step(logdir: StrPath, tag: str) -> int:
    """The step of the latest value of ``tag`` in ``logdir``, or 0 if there is none.

    That need not be the largest step: where a folder was used again from the start, it is the
    newer run that goes on. Subfolders are other runs to TensorBoard, and are not searched.
    """
    if "://" in os.fspath(logdir):
        warnings.warn(
            f"the earlier events in {logdir} cannot be read, as it is no local folder, so the "
            "steps start at 0",
            stacklevel=3,
        )
        return 0
    # A file's name has the time at which it was begun, and TensorBoard too orders them by name.
    files = sorted(filter(Path.is_file, Path(logdir).glob("events.out.tfevents.*")), reverse=True)
    loader = require("tensorboard.backend.event_processing.event_file_loader", "tensorboard")
    for file in files:
        events = loader.LegacyEventFileLoader(str(file)).Load()
        if steps := [x.step for x in events for value in x.summary.value if value.tag == tag]:
            return int(steps[-1])
    return 0

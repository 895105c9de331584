"""Making an env take the place of a lost one, without disturbing the log that it wrote."""

import builtins
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any

from fastwrap._logs.writer import resuming_logs
from fastwrap._utils.layers import layers, own_attribute
from fastwrap._utils.types import Env


@contextmanager
def continuing_logs(envs: Iterable[Env]) -> Iterator[None]:
    """Monitor logs that are opened in this block go on where they ended. It fills ``envs``.

    SB3's Monitor would empty its file and write a header. So it gets the null device to do that to,
    and afterwards its descriptor is pointed at the end of the real file.
    """
    real_open, diverted = builtins.open, list[tuple[IO[Any], str]]()

    def diverting(path: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        is_log = "w" in mode and str(path).endswith("monitor.csv") and os.path.exists(path)
        file = real_open(os.devnull if is_log else path, mode, *arguments, **keywords)
        diverted.extend([(file, path)] * is_log)
        return file

    builtins.open = diverting  # type: ignore[assignment]
    try:
        with resuming_logs():
            yield
    finally:
        builtins.open = real_open
    by_file = {id(x.results_writer.file_handler): x for env in envs for x in _monitors(env)}
    for file, path in diverted:
        with suppress(ValueError), open(path, "ab+") as log:  # The file may be closed by now.
            file.flush()
            os.dup2(log.fileno(), file.fileno(), inheritable=False)
            log.seek(0)
            if id(file) in by_file:
                by_file[id(file)].t_start = json.loads(log.readline()[1:])["t_start"]


@contextmanager
def logs_detached(envs: Iterable[Env]) -> Iterator[None]:
    """A restore in this block takes neither the logs nor their clocks back to the snapshot."""
    with ExitStack() as stack:
        for monitor in (each for env in envs for each in _monitors(env)):
            for name in ("results_writer", "t_start"):
                stack.callback(setattr, monitor, name, getattr(monitor, name))
            monitor.results_writer = None
        yield


def _monitors(env: Env) -> list[Any]:
    """The layers that write a log: ours and SB3's have the same attributes for it."""
    return [layer for layer in layers(env, "env") if own_attribute(layer, "results_writer")]

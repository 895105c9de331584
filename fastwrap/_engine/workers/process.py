"""One worker process: whether it lives, how it died, and ending it."""

import os
import signal
import sys
import time
from contextlib import suppress
from multiprocessing.process import BaseProcess

from fastwrap._engine.system import process_status
from fastwrap._engine.workers import launch

# What multiprocessing reports for every child of a fork server that has itself been killed.
_NO_SERVER_STATUS = 255
_STATUS_SECONDS, _KILL_SECONDS = 0.2, 2.0


class WorkerProcess:
    def __init__(self, handle: BaseProcess) -> None:
        assert handle.pid is not None
        self.handle, self.pid = handle, handle.pid
        self._has_exited = False

    def is_alive(self) -> bool:
        """The exit status alone can mislead: a program that ignores SIGCHLD never gets one."""
        if not self._has_exited:
            status = self.handle.exitcode
            if sys.platform == "win32":
                self._has_exited = status is not None
            else:
                self._has_exited = status not in (None, _NO_SERVER_STATUS) or not self._is_running()
        return not self._has_exited

    def is_stopped(self) -> bool:
        """Whether a signal has stopped it. A debugger's hold does not count. Only Linux tells."""
        return process_status(self.pid, "State").startswith("T")

    def fate(self) -> str:
        """How it ended."""
        status = self._exit_status()
        if status == launch.UNGUARDED_STATUS:
            return f"tried to start workers of its own. {launch.GUARD_ADVICE}"
        if status is None:
            return "has exited"
        if status >= 0:
            return f"exited with status {status}"
        name = signal.Signals(-status).name if -status in list(signal.Signals) else -status
        return f"was killed by signal {name}"

    def terminate(self) -> None:
        """Interrupt what it is doing. Windows has no way to."""
        if sys.platform != "win32" and self.is_alive():
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
                os.kill(self.pid, signal.SIGCONT)

    def kill(self) -> None:
        """End it and whatever its envs started, and release its descriptors."""
        if sys.platform == "win32":
            self.handle.kill()
        else:
            if self.is_alive():  # It may not lead a group yet.
                with suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
            if self.is_alive() or not self._is_running():  # Otherwise a stranger has reused the id.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, signal.SIGKILL)
        deadline = time.monotonic() + _KILL_SECONDS
        while self.is_alive() and time.monotonic() < deadline:
            time.sleep(0.001)
        if self._exit_status() is not None:
            self.handle.close()

    def _exit_status(self) -> int | None:
        deadline = time.monotonic() + _STATUS_SECONDS  # A fork server may be about to pass it on.
        while self.handle.exitcode is None and time.monotonic() < deadline:
            time.sleep(0.001)
        return self.handle.exitcode

    def _is_running(self) -> bool:
        """Whether some process has this id and has not exited."""
        try:
            os.kill(self.pid, 0)
        except OSError as error:
            return not isinstance(error, ProcessLookupError)
        return not process_status(self.pid, "State").startswith("Z")

"""Turning the patch on and off, here and in the processes that this one starts."""

import importlib
import re
import sys
from contextlib import ExitStack, suppress
from importlib import metadata
from types import ModuleType

import gymnasium

from fastwrap._compat.patch import children, gymnasium_classes, moving, redirect
from fastwrap._compat.patch.report import Record

_SB3 = "stable_baselines3"
_OLDEST = {"gymnasium": (1, 1), _SB3: (2, 6)}
#: This key is among what child processes inherit while replay buffers are to be replaced.
_REPLAY = "fastwrap_replay"

_undo = ExitStack()
_record = Record()
_is_on = False


class Patch:
    """What ``patch`` returns. As a context manager, it undoes that call when it is left."""

    def __init__(self, record: Record, undo: ExitStack) -> None:
        self._record, self._undo = record, undo

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Undo the call that returned this."""
        self._undo.close()

    def report(self) -> str:
        """The lines that ``fastwrap exec`` writes at exit, for what has been built so far.

        They say which classes were replaced in this process, what its workers' envs are made of,
        whether the Atari step was fused, which batches moved to other cores, and what kept the
        peer's code and why.
        """
        return self._record.report()


def patch(*, replay: bool = False, parallel: bool = False) -> Patch:
    """Make SB3's and Gymnasium's vec envs and wrappers build fastwrap's, with the same results.

    It covers what is built from now on, here and in processes that ``multiprocessing`` starts,
    whether the peers are imported before or after. It imports neither SB3 nor torch. A second
    call changes nothing, except that it can turn an option on.

    A DummyVecEnv or a SyncVectorEnv moves its envs to other cores where no result can tell.

    Parameters
    ----------
    replay : bool
        Whether SB3's replay buffers build fastwrap's compact ones too. A saved model still loads
        without fastwrap, but a saved buffer needs it.
    parallel : bool
        Your word that the envs of a batch share nothing with each other or with the script. Envs
        with your own classes and functions may then move too.

    Returns
    -------
    context manager
        Leaving it undoes this call. It need not be entered. Its ``report()`` returns a few lines
        that say what the patch has replaced and what it has not, also after it is undone.

    Raises
    ------
    RuntimeError
        If Gymnasium or SB3 is too old. Nothing is patched then.
    """
    with ExitStack() as undo_this_call:
        if not _is_on:
            _check_versions()
            undo_this_call.callback(unpatch)
            _install()
        for key, is_wanted in {_REPLAY: replay, moving.PROMISE: parallel}.items():
            if is_wanted and key not in children.inherited():
                children.inherited()[key] = True
                undo_this_call.callback(children.inherited().pop, key, None)
        return Patch(_record, undo_this_call.pop_all())


def unpatch() -> None:
    """Undo ``patch``, if it is in force. What was built under it keeps working."""
    _undo.close()


def _install() -> None:
    import wrapt

    global _is_on, _record
    if _is_on:  # A new process may have run a script that calls patch.
        return
    _undo.callback(_uninstall)
    _is_on, _record = True, Record()
    redirect.redirect(gymnasium_classes.CHOOSERS, _record)
    wrapt.register_post_import_hook(_patch_sb3, _SB3)
    children.run_in_children(_install)


def _uninstall() -> None:
    global _is_on
    _is_on = False
    redirect.restore_all()
    children.leave_children_alone()
    for key in (_REPLAY, moving.PROMISE):
        children.inherited().pop(key, None)


def _wants_replay() -> bool:
    return _REPLAY in children.inherited()


def _patch_sb3(sb3: ModuleType) -> None:
    if _is_on:  # An import hook cannot be taken back.
        _check_version(_SB3, sb3.__version__)
        classes = importlib.import_module("fastwrap._compat.patch.sb3.classes")
        classes.install(_undo, _record, _wants_replay)


def _check_versions() -> None:
    _check_version("gymnasium", gymnasium.__version__)
    with suppress(metadata.PackageNotFoundError):
        loaded = getattr(sys.modules.get(_SB3), "__version__", None)
        _check_version(_SB3, loaded or metadata.version(_SB3))


def _check_version(package: str, version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST[package]:
        oldest = ".".join(map(str, _OLDEST[package]))
        raise RuntimeError(
            f"fastwrap.patch() needs {package} {oldest} or later, but this is {version}. "
            f'Run pip install "{package}>={oldest}"'
        )

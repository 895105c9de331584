"""Turning the patch on and off, here and in the processes that this one starts."""

import importlib
import re
import sys
from contextlib import AbstractContextManager, ExitStack, suppress
from importlib import metadata
from typing import Any

import gymnasium

from fastwrap._patch import children, gymnasium_classes, redirect
from fastwrap._patch.imports import AfterImport

_SB3 = "stable_baselines3"
_OLDEST = {"gymnasium": (1, 1), _SB3: (2, 6)}

_undo = ExitStack()


def patch() -> AbstractContextManager[Any]:
    """Make SB3's and Gymnasium's vec envs and wrappers build fastwrap's, with the same results.

    It covers what is built from now on, here and in processes that ``multiprocessing`` starts,
    whether the peers are imported before or after. It imports neither SB3 nor torch. A second
    call changes nothing.

    Returns
    -------
    context manager
        Leaving it undoes this call. It need not be entered.

    Raises
    ------
    RuntimeError
        If Gymnasium or SB3 is too old. Nothing is patched then.
    """
    block = ExitStack()
    if _sb3_hook.is_installed:
        return block
    _check_version("gymnasium", gymnasium.__version__)
    with suppress(metadata.PackageNotFoundError):
        loaded = getattr(sys.modules.get(_SB3), "__version__", None)
        _check_version(_SB3, loaded or metadata.version(_SB3))
    with ExitStack() as on_error:
        on_error.callback(unpatch)
        _install()
        on_error.pop_all()
    block.callback(unpatch)
    return block


def unpatch() -> None:
    """Undo ``patch``, if it is in force. What was built under it keeps working."""
    _undo.close()


def _install() -> None:
    if _sb3_hook.is_installed:  # A new process may have run a script that calls patch.
        return
    _undo.callback(redirect.restore_all)
    for original, choose in gymnasium_classes.CHOOSERS.items():
        redirect.redirect(original, choose)
    _sb3_hook.install()
    _undo.callback(_sb3_hook.remove)
    if sys.modules.get(_SB3) is not None:
        _patch_sb3()
    children.run_in_children(_install)
    _undo.callback(children.leave_children_alone)


def _patch_sb3() -> None:
    _check_version(_SB3, sys.modules[_SB3].__version__)
    importlib.import_module("fastwrap._patch.sb3.classes").install(_undo)


_sb3_hook = AfterImport(_SB3, _patch_sb3)


def _check_version(package: str, version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST[package]:
        oldest = ".".join(map(str, _OLDEST[package]))
        raise RuntimeError(
            f"fastwrap.patch() needs {package} {oldest} or later, but this is {version}. "
            f'Run pip install "{package}>={oldest}"'
        )

"""``fastwrap exec``: running a program under the patch, as ``python`` would run it."""

import atexit
import builtins
import os
import pkgutil
import re
import runpy
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from fastwrap._compat.patch import shadowing
from fastwrap._compat.patch.switch import Patch, patch
from fastwrap._engine.mpi.cluster import Cluster


def prepare(
    target: str,
    is_module: bool,
    *,
    replay: bool,
    parallel: bool,
    quiet: bool,
    mpi: bool,
    local_envs: bool,
) -> None:
    """All that can fail before the program starts."""
    if not (mpi or local_envs):
        raise ValueError("--no-local-envs needs --mpi")
    if not mpi:
        _check_exists(target, is_module)
    patched = patch(replay=replay, parallel=parallel)
    _search_as_python_would(target, is_module)
    if mpi:
        _serve_unless_first(Cluster(local_envs=local_envs, default=True))
        _check_exists(target, is_module)  # The other machines need no script.
    if not quiet:  # Exit handlers run in reverse, so this one comes after the program's.
        atexit.register(_report, patched, os.getpid())


def execute(target: str, is_module: bool, arguments: list[str]) -> None:
    """Run the program in this process, so that its signals and its exit status are its own.

    It stays ``__main__`` afterwards, for its threads and exit handlers. ``runpy``'s public
    functions would take that back.
    """
    main = _new_main()
    sys.argv = [target, *arguments]
    path = os.path.abspath(target)
    if is_module:
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
    elif _is_folder_or_zip(path):
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
    else:
        main.__file__, main.__loader__ = path, SourceFileLoader("__main__", path)
        exec(compile(Path(path).read_bytes(), path, "exec"), vars(main))


@contextmanager
def exiting_on_ctrl_c() -> Iterator[None]:
    """Python would die of the signal, and a launcher takes that for a crash and kills the rest."""
    try:
        yield
    except KeyboardInterrupt:
        sys.excepthook(*sys.exc_info())
        sys.exit(128 + signal.SIGINT)


def _check_exists(target: str, is_module: bool) -> None:
    if not is_module and _is_python(target):
        raise FileNotFoundError(f"drop {target}, and give only the script: fastwrap exec train.py")
    if not is_module and not os.path.exists(target):
        raise FileNotFoundError(f"there is no script {target}; for a module, use -m {target}")


def _serve_unless_first(cluster: Cluster) -> None:
    """Only rank 0 returns. Its cluster outlasts the program's threads and exit handlers."""
    if cluster.__enter__() is None:
        sys.exit()
    atexit.register(cluster.__exit__)


def _report(patched: Patch, pid: int) -> None:
    """A fork of the program stays silent, and a stream that is closed is no error."""
    if os.getpid() == pid and sys.__stderr__ is not None:
        with suppress(OSError, ValueError):
            print(patched.report(), file=sys.__stderr__, flush=True)


def _new_main() -> ModuleType:
    main = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    # A spawned process knows the script as __mp_main__, and names its classes so in what it sends.
    sys.modules["__main__"] = sys.modules["__mp_main__"] = main
    return main


def _is_python(target: str) -> bool:
    """Whether ``target`` names the interpreter, and not a program that is called so."""
    if os.path.exists(target) and not os.path.dirname(target):
        return False
    name = os.path.basename(target)
    return bool(re.fullmatch(r"python[\d.]*(\.exe)?", name)) and not os.path.isdir(target)


def _is_folder_or_zip(path: str) -> bool:
    return pkgutil.get_importer(path) is not None


def _search_as_python_would(target: str, is_module: bool) -> None:
    """Put the program's folder in the place of our command's, and let its modules come first."""
    path = os.path.abspath(target)
    adds_a_folder = not getattr(sys.flags, "safe_path", sys.flags.isolated)
    if adds_a_folder:
        del sys.path[0]
    if not is_module and _is_folder_or_zip(path):
        sys.path.insert(0, path)
    elif adds_a_folder:
        sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(path)))
    # Another fastwrap there is only a checkout: the command that was called is the one to run.
    for name in shadowing.SHARED:
        if name != "fastwrap" and shadowing.is_shadowed(name):
            raise ImportError(
                f"the program would import another {name} than the one that fastwrap has loaded, "
                f"{sys.modules[name].__file__}; put {sys.path[0]} first in PYTHONPATH"
            )
    shadowing.forget_shadowed(shadowing.imported_since_startup())

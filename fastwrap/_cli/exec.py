"""``fastwrap exec``: running a program under the patch, as ``python`` would run it."""

import builtins
import os
import pkgutil
import re
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from fastwrap._patch.switch import patch

_NOTICE = (
    "fastwrap: replaced SB3's and Gymnasium's vec envs, monitors, frame stacks, image and Atari "
    "wrappers, and VecNormalize"
)


def prepare(target: str, is_module: bool) -> None:
    """All that can fail before the program starts."""
    if not is_module and _is_python(target):
        raise FileNotFoundError(f"drop {target}, and give only the script: fastwrap exec train.py")
    if not is_module and not os.path.exists(target):
        raise FileNotFoundError(f"there is no script {target}; for a module, use -m {target}")
    patch()
    print(_NOTICE, file=sys.stderr)


def execute(target: str, is_module: bool, arguments: list[str]) -> None:
    """Run the program in this process, so that its signals and its exit status are its own.

    It stays ``__main__`` afterwards, for its threads and exit handlers. ``runpy``'s public
    functions would take that back.
    """
    main = _new_main()
    sys.argv = [target, *arguments]
    path = os.path.abspath(target)
    if is_module:
        _search_first(os.getcwd())
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]
    elif pkgutil.get_importer(path) is not None:  # A folder or a zip file with a __main__.py.
        _search_first(path)
        runpy._run_module_as_main("__main__", alter_argv=False)  # type: ignore[attr-defined]
    else:
        _search_first(os.path.dirname(os.path.realpath(path)))
        main.__file__, main.__loader__ = path, SourceFileLoader("__main__", path)
        exec(compile(Path(path).read_bytes(), path, "exec"), vars(main))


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


def _search_first(folder: str) -> None:
    """Put ``folder`` where Python has put that of our own command."""
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folder

"""Stopping an env just before it makes or uses an OpenGL context.

Afterwards would be too late. A driver cannot be unloaded, it does not survive a fork, and closing
one env's renderer can free the textures and windows of another's.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_CONTEXT_MODULES = {"mujoco.egl", "mujoco.glfw", "mujoco.osmesa", "mujoco.cgl"}

#: By the name of a function, the modules in which that function leads to OpenGL.
_ENTRY_POINTS = {
    "__init__": {*_CONTEXT_MODULES, "dm_control._render.base"},
    "make_current": _CONTEXT_MODULES,
    # Further in, Gymnasium would catch the exception and try another platform.
    "_get_viewer": {"gymnasium.envs.mujoco.mujoco_rendering"},
    "create_window": {"glfw"},
}


class AboutToDraw(BaseException):
    """It is no Exception, so that an env's own handlers let it through."""


@contextmanager
def stopping_before_opengl() -> Iterator[None]:
    """Raises AboutToDraw. Python runs slower in this block, so nothing should be timed in it."""
    tracer = sys.gettrace()
    sys.settrace(_on_call)
    try:
        yield
    finally:
        sys.settrace(tracer)


def _on_call(frame: FrameType, _event: str, _argument: object) -> None:
    modules = _ENTRY_POINTS.get(frame.f_code.co_name)
    if modules and frame.f_globals.get("__name__") in modules:
        raise AboutToDraw

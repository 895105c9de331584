"""Reading and switching the current OpenGL context, whoever made it. No library is loaded here."""

import ctypes
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from ctypes import c_void_p
from typing import Any, NamedTuple

_EGL_DRAW, _EGL_READ, _OSMESA_TYPE = 0x3059, 0x305A, 0x23
_GLVND_STATE = "__glDispatchGetCurrentThreadState"

#: Arguments that make a context current, and arguments that make none current.
_Arguments = tuple[tuple[Any, ...], tuple[Any, ...]]


class Context(NamedTuple):
    address: int
    make_current: Callable[[], object]
    release: Callable[[], object]


def _pointer(library: Any, getter: str, *arguments: int) -> c_void_p:
    function = library[getter]
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def _egl(library: Any, context: c_void_p) -> _Arguments:
    display = _pointer(library, "eglGetCurrentDisplay")
    surfaces = (_pointer(library, "eglGetCurrentSurface", use) for use in (_EGL_DRAW, _EGL_READ))
    return (display, *surfaces, context), (display, None, None, None)


def _glx(library: Any, context: c_void_p) -> _Arguments:
    display = _pointer(library, "glXGetCurrentDisplay")
    return (display, _pointer(library, "glXGetCurrentDrawable"), context), (display, None, None)


def _osmesa(library: Any, context: c_void_p) -> _Arguments:
    width, height, layout, kind, pixels = *(ctypes.c_int() for _ in range(4)), c_void_p()
    library.OSMesaGetColorBuffer(context, *map(ctypes.byref, (width, height, layout, pixels)))
    library.OSMesaGetIntegerv(_OSMESA_TYPE, ctypes.byref(kind))
    return (context, pixels, kind, width, height), (None, None, 0, 0, 0)


def _wgl(library: Any, context: c_void_p) -> _Arguments:
    return (_pointer(library, "wglGetCurrentDC"), context), (None, None)


def _cgl(_library: Any, context: c_void_p) -> _Arguments:
    return (context,), (None,)


_OPENGL_FRAMEWORK = "/System/Library/Frameworks/OpenGL.framework/OpenGL"
#: Each has a library, its functions that get and set the context, and the latter's arguments.
_APIS_BY_PLATFORM: dict[str, list[Any]] = {
    "win32": [("opengl32.dll", "wglGetCurrentContext", "wglMakeCurrent", _wgl)],
    "darwin": [(_OPENGL_FRAMEWORK, "CGLGetCurrentContext", "CGLSetCurrentContext", _cgl)],
    "linux": [
        ("libEGL.so.1", "eglGetCurrentContext", "eglMakeCurrent", _egl),
        ("libGLX.so.0", "glXGetCurrentContext", "glXMakeCurrent", _glx),
        ("libGL.so.1", "glXGetCurrentContext", "glXMakeCurrent", _glx),
        ("libOSMesa.so.8", "OSMesaGetCurrentContext", "OSMesaMakeCurrent", _osmesa),
    ],
}
_APIS = _APIS_BY_PLATFORM.get(sys.platform, _APIS_BY_PLATFORM["linux"])
_loaded: dict[str, Any] = {}
#: The objects that hold contexts of open envs.
holders: "weakref.WeakSet[Any]" = weakref.WeakSet()


def find_getters() -> list[tuple[int, int]]:
    """Look for libraries that have been loaded, and give the addresses of two functions of each.

    The second gives the current context. The first gives null if there is none, and under libglvnd
    it does so without the system call that the second makes.
    """
    for name, *_ in _APIS:
        with suppress(OSError):
            if sys.platform != "win32":
                _loaded[name] = ctypes.CDLL(name, os.RTLD_NOLOAD)
            elif ctypes.windll.kernel32.GetModuleHandleW(name):
                _loaded[name] = ctypes.WinDLL(name)
    pairs = ((_quickest(x, getter), x[getter]) for x, getter, *_ in _apis())
    return [(_address(quick), _address(exact)) for quick, exact in pairs]


def current_context() -> Context | None:
    """The context that this thread draws into, among the libraries that ``find_getters`` found."""
    for library, getter, setter, arguments_for in _apis():
        if (context := _pointer(library, getter)).value:
            each = arguments_for(library, context)
            return Context(context.value, *(functools.partial(library[setter], *x) for x in each))
    return None


def hold(holder: object) -> None:
    """Keep GLFW alive while ``holder`` is among ``holders``.

    A MuJoCo env that closes calls ``glfw.terminate``, which ends the contexts of all others too.
    """
    holders.add(holder)
    glfw: Any = sys.modules.get("glfw")
    if glfw and getattr(glfw.terminate, "func", None) is not _terminate_unless_held:
        glfw.terminate = functools.partial(_terminate_unless_held, glfw.terminate)


def _terminate_unless_held(terminate: Callable[[], None]) -> None:
    if not holders:
        terminate()


def _quickest(library: Any, getter: str) -> Any:
    with suppress(AttributeError):
        return library[_GLVND_STATE]
    return library[getter]


def _address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


def _apis() -> Iterator[tuple[Any, str, str, Callable[[Any, c_void_p], _Arguments]]]:
    return ((_loaded[api[0]], *api[1:]) for api in _APIS if api[0] in _loaded)

"""Asking OpenGL which context is current, whoever made it. Nothing here loads a library."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_EGL, _EGL_DRAW, _EGL_READ = "libEGL.so.1", 0x3059, 0x305A

#: By library, the function that gives this thread's context.
_GETTERS = {
    "win32": {"opengl32.dll": "wglGetCurrentContext"},
    "darwin": {"/System/Library/Frameworks/OpenGL.framework/OpenGL": "CGLGetCurrentContext"},
}.get(
    sys.platform,
    {
        _EGL: "eglGetCurrentContext",
        "libGL.so.1": "glXGetCurrentContext",
        "libOSMesa.so.8": "OSMesaGetCurrentContext",
    },
)


def current_contexts() -> set[int]:
    """The addresses of the contexts that this thread draws into. There is seldom more than one."""
    libraries = ((_if_loaded(name), getter) for name, getter in _GETTERS.items())
    return {_address(library, getter) for library, getter in libraries if library} - {0}


@contextmanager
def context_set_aside() -> Iterator[None]:
    """Keep this thread's EGL context out of the block's reach, and make it current afterwards."""
    egl = _if_loaded(_EGL)
    if not (egl and (context := _address(egl, "eglGetCurrentContext"))):
        yield
        return
    display = ctypes.c_void_p(_address(egl, "eglGetCurrentDisplay"))
    surfaces = [_address(egl, "eglGetCurrentSurface", use) for use in (_EGL_DRAW, _EGL_READ)]
    api = egl.eglQueryAPI()
    egl.eglMakeCurrent(display, None, None, None)
    try:
        yield
    finally:
        egl.eglBindAPI(api)
        egl.eglMakeCurrent(display, *map(ctypes.c_void_p, [*surfaces, context]))


def _if_loaded(name: str) -> ctypes.CDLL | None:
    with suppress(OSError):
        if sys.platform != "win32":
            return ctypes.CDLL(name, os.RTLD_NOLOAD)
        if ctypes.windll.kernel32.GetModuleHandleW(name):
            return ctypes.WinDLL(name)
    return None


def _address(library: ctypes.CDLL, getter: str, *arguments: int) -> int:
    function = library[getter]
    function.restype = ctypes.c_void_p
    return function(*arguments) or 0

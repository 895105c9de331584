"""What the last bits of a run depend on, besides its state."""

import functools
import importlib.metadata
import platform
import sys

import numpy as np

#: By module, the distribution. Only those that a process has imported count.
_LIBRARIES = {
    "numpy": "numpy",
    "gymnasium": "gymnasium",
    "ale_py": "ale-py",
    "mujoco": "mujoco",
    "Box2D": "box2d",
    "stable_retro": "stable-retro",
    "vizdoom": "vizdoom",
    "minigrid": "minigrid",
    "mpe2": "mpe2",
    "pettingzoo": "pettingzoo",
    "torch": "torch",
    "stable_baselines3": "stable-baselines3",
}
# The features by which NumPy, torch and the C library choose how to round.
_CPU_FEATURES = ("AVX", "AVX2", "FMA3", "AVX512F", "AVX512_SKX", "ASIMD", "SVE")


def describe() -> dict[str, str]:
    loaded = {
        name: _version(module) for module, name in _LIBRARIES.items() if module in sys.modules
    }
    return {
        "Python": ".".join(platform.python_version_tuple()[:2]),
        "fastwrap": sys.modules["fastwrap"].__version__,
        "the CPU": _cpu(),
        **loaded,
    }


def differences(saved: dict[str, str], own: dict[str, str]) -> list[str]:
    shared = (name for name in saved if name in own and saved[name] != own[name])
    return [f"{name} was {saved[name]}, and is now {own[name]}" for name in shared]


@functools.cache
def _version(module: str) -> str:
    if version := getattr(sys.modules[module], "__version__", None):
        return str(version)
    try:
        return importlib.metadata.version(_LIBRARIES[module])
    except importlib.metadata.PackageNotFoundError:
        return "unknown"


@functools.cache
def _cpu() -> str:
    core = "_core" if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else "core"
    has = getattr(sys.modules[f"numpy.{core}._multiarray_umath"], "__cpu_features__", {})
    return " ".join([platform.machine(), *filter(has.get, _CPU_FEATURES)])

"""Why a batch that asked for one process must stay in it. Each reason ends with its cure."""

import inspect
import multiprocessing
import random
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastwrap._checkpoint.snapshots.code import globals_used, package_of, stepping_code
from fastwrap._checkpoint.snapshots.known import GLOBAL_GENERATORS
from fastwrap._compat.patch.sharing import shared_state
from fastwrap._engine.engine import Engine
from fastwrap._engine.system import usable_cores
from fastwrap._simulators import simulator_of
from fastwrap._simulators.mujoco import global_callbacks
from fastwrap._simulators.self_contained import is_self_contained
from fastwrap._utils.layers import is_ours, layers, own_attribute
from fastwrap._utils.references import reachable
from fastwrap._utils.saving import InexactError
from fastwrap._utils.types import Env

DRAWS = "its envs draw from random or np.random, as the program may. Use their np_random"
_PROMISE = "If the envs share nothing, --parallel moves it"

# The peers' wrappers that use nothing but their own attributes and their env's generator.
_KNOWN_WRAPPERS = {
    "gymnasium": (
        *("AtariPreprocessing", "ClipAction", "ClipReward", "DtypeObservation"),
        *("FilterObservation", "FlattenObservation", "FrameStackObservation"),
        *("GrayscaleObservation", "MaxAndSkipObservation", "NormalizeObservation"),
        *("NormalizeReward", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
        *("RescaleAction", "RescaleObservation", "ReshapeObservation", "StickyAction"),
        *("TimeAwareObservation", "TimeLimit"),
    ),
    "stable_baselines3": ("Monitor",),
}
_KNOWN_PACKAGES = {
    *("fastwrap", "gymnasium", "stable_baselines3", "numpy", "mujoco", "ale_py", "nanobind"),
    *sys.stdlib_module_names,
}
_RENDERING = ("AddRenderObservation", "HumanRendering", "RecordVideo", "RenderCollection")
# Their thread pools and devices do not survive a fork, so a call into them may never return.
_THREADED = ("torch", "jax", "jaxlib", "tensorflow", "numba", "onnxruntime", "cv2", "warp")


def lasting_obstacle(envs: Sequence[Env], *, is_promised: bool) -> str | None:
    """One that shows in the machine or in the envs' classes. It is quick to look for."""
    if len(envs) < 2:
        return "it has one env. More envs could share the cores"
    if usable_cores() < 2:
        return "this process may use only one core"
    if sys.platform != "linux":
        return "envs move by fork, which is safe only on Linux. Use a batch that has workers"
    if multiprocessing.parent_process():
        return "the program has started this process for itself, and so uses other cores already"
    for env in envs:
        needs = simulator_of(env.unwrapped).needs
        if needs and (needs.own_process or needs.starts_programs):
            return "its simulator cannot be forked. Use a batch that has workers"
        for cls in () if is_promised else map(type, layers(env, "env")):
            if not _is_known(cls):
                return f"{cls.__name__} is not a standard class, or has been changed. {_PROMISE}"
    return None


def obstacle(engine: Engine, *, is_promised: bool) -> str | None:
    """Any reason that the envs of this local engine give just now."""
    # A name for the envs would be one more reference to them.
    try:
        return (
            lasting_obstacle(engine.shards.local_envs, is_promised=is_promised)
            or next(_unfit_for_a_fork(engine.shards.local_envs, is_promised), None)
            or shared_state(engine)
        )
    except InexactError as error:
        return f"a snapshot could not bring it back: {error}"
    except Exception as error:  # The envs may hold anything, and the program has done no wrong.
        return f"looking into its envs raised {error!r}"


def global_generators() -> tuple[Any, ...]:
    """A value that changes with any draw from ``random`` or ``np.random``."""
    return random.getstate(), repr(np.random.get_state(legacy=False))


def _is_known(cls: type) -> bool:
    is_listed = cls.__name__ in _KNOWN_WRAPPERS.get(package_of(cls), ())
    if not (is_listed or is_ours(cls) or is_self_contained(cls)):
        return False
    members = (x for base in cls.__mro__ for x in vars(base).values() if inspect.isfunction(x))
    return all(_package(member) in _KNOWN_PACKAGES for member in members)


def _package(value: Any) -> str:
    """For a function, that of its code, whatever name a decorator has given it."""
    if type(value) is types.FunctionType:
        return str(value.__globals__.get("__name__")).partition(".")[0]
    return package_of(value if issubclass(type(value), type | types.ModuleType) else type(value))


def _unfit_for_a_fork(envs: Sequence[Env], is_promised: bool) -> Iterator[str]:
    if any(global_callbacks()):
        yield "the program has given MuJoCo a callback, which all envs share"
    for number, env in enumerate(envs):
        held = reachable(env)
        for value in () if is_promised else held:
            if _package(value) not in _KNOWN_PACKAGES:
                name = getattr(value, "__qualname__", type(value).__name__)
                yield f"env {number} holds {name}, which is the program's own. {_PROMISE}"
        classes: list[type] = [type(layer) for layer in layers(env, "env")]
        code = [x for cls in classes if not _is_known(cls) for x in stepping_code(cls)]
        code += (x for x in held if inspect.isfunction(x) and _package(x) not in _KNOWN_PACKAGES)
        for function in code:
            yield from _unfit_code(function)
        yield from map(_uses, sorted(set(map(_package, held)).intersection(_THREADED)))
        viewer = getattr(own_attribute(env.unwrapped, "mujoco_renderer"), "viewer", None)
        has_camera = any(cls.__name__ in _RENDERING for cls in classes)
        # The first env is among those that stay in this process.
        if number and (viewer or env.render_mode == "human" or has_camera):
            yield f"env {number} renders, and a fork cannot. Only env 0 may render"


def _unfit_code(function: types.FunctionType) -> Iterator[str]:
    """What a function of the program's own does, that a fork could not."""
    for value, is_kept in globals_used(function):
        if any(getattr(value, "__self__", None) is x for x in GLOBAL_GENERATORS.values()):
            yield DRAWS
        elif value is open and is_kept:
            yield "its envs open files as they run. Open them in the constructor"
        elif (package := _package(value)) in _THREADED:
            yield _uses(package)


def _uses(package: str) -> str:
    return f"its envs use {package}, which a fork cannot. Use a batch that has workers"

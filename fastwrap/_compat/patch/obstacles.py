"""Why a batch that asked for one process must stay in it. Each reason ends with its cure."""

import gc
import inspect
import multiprocessing
import random
import sys
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastwrap._checkpoint.snapshots.capture import Capture
from fastwrap._checkpoint.snapshots.code import names_in, package_of, stepping_code
from fastwrap._engine.engine import Engine
from fastwrap._engine.system import usable_cores
from fastwrap._simulators import simulator_of
from fastwrap._simulators.mujoco import hidden_parts
from fastwrap._simulators.self_contained import is_self_contained
from fastwrap._utils.layers import is_ours, layers, own_attribute
from fastwrap._utils.references import parts_of, reachable, reachable_from_outside
from fastwrap._utils.saving import InexactError
from fastwrap._utils.types import Env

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
# The kinds of node, in a snapshot, that stand for what cannot change.
_UNCHANGING = ("definition", "function", "cell", "tuple", "scalar", "dtype")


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
                return f"{cls.__name__} is not a class that fastwrap knows exactly. {_PROMISE}"
    return None


def obstacle(engine: Engine, *, is_promised: bool) -> str | None:
    """Any reason that the envs of this local engine give just now."""
    # A name for the envs would be one more reference to them.
    return (
        lasting_obstacle(engine.shards.local_envs, is_promised=is_promised)
        or next(_unfit_for_a_fork(engine.shards.local_envs, is_promised), None)
        or _shared_state(engine)
    )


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
    for number, env in enumerate(envs):
        held = reachable(env)
        for value in () if is_promised else held:
            if _package(value) not in _KNOWN_PACKAGES:
                name = getattr(value, "__qualname__", type(value).__name__)
                yield f"env {number} holds {name}, which is the program's own. {_PROMISE}"
        if not number:  # The first env is among those that stay in this process.
            continue
        classes: list[type] = [type(layer) for layer in layers(env, "env")]
        viewer = getattr(own_attribute(env.unwrapped, "mujoco_renderer"), "viewer", None)
        if viewer or env.render_mode == "human" or any(x.__name__ in _RENDERING for x in classes):
            yield f"env {number} renders, and a fork cannot. Only env 0 may render"
        code = [x for cls in classes if not _is_known(cls) for x in stepping_code(cls)]
        code += (x for x in held if inspect.isfunction(x) and _package(x) not in _KNOWN_PACKAGES)
        named = [x.__globals__.get(name) for x in code for name in names_in([x])]
        for package in sorted(set(map(_package, [*held, *named])).intersection(_THREADED)):
            yield f"env {number} uses {package}, which a fork cannot. Use a batch that has workers"


def _shared_state(engine: Engine) -> str | None:
    try:
        if _first_shared(engine) is None:
            return None
        gc.collect()  # It is slow, but what refers to an env may be garbage.
        return _first_shared(engine)
    except InexactError as error:
        return f"a snapshot could not bring it back: {error}"


def _first_shared(engine: Engine) -> str | None:
    """What holds a part of an env would go stale, and so would the env's view of that part."""
    outside = reachable_from_outside(engine, _all_parts)
    envs, taken = engine.shards.local_envs, set(map(id, outside))
    if id(envs) in taken:
        return "the program holds its list of envs. Read the batch's attribute where it is needed"
    # The batch shows the first env's spaces as its own, and that env stays in this process.
    spaces = [(x.observation_space, x.action_space) for x in layers(envs[0], "env")]
    free, states = set(map(id, reachable(spaces))), [_state_of(env) for env in envs]
    for number, (env, state) in enumerate(zip(envs, states, strict=True)):
        if shared := [x for key, x in state.items() if key in taken and key not in free]:
            return (
                f"something outside env {number} refers to its {_name_in(env, shared[0])}. "
                "Keep no reference to that, or give each env a copy"
            )
        taken.update(state)
    return None


def _all_parts(obj: Any) -> list[Any]:
    return parts_of(obj) + hidden_parts(obj)


def _state_of(env: Env) -> dict[int, Any]:
    """By id, the objects in an env that can change. Raises InexactError."""
    capture = Capture()
    capture.add([env])
    simulator_of(env.unwrapped).export_derived(env.unwrapped)
    objects = [x.obj for x in capture.nodes if x.kind not in _UNCHANGING and not _is_enum(x.obj)]
    objects += [x.opt for x in objects if type(x).__name__ == "MjModel"]
    return {id(x): x for obj in objects for x in (obj, *hidden_parts(obj))}


def _is_enum(value: Any) -> bool:
    """Python's, or one from C++, as an Atari action is."""
    return hasattr(type(value), "__members__")


def _name_in(env: Env, part: Any) -> str:
    """That of the layer or the attribute, if ``part`` is one, and otherwise that of its class."""
    names = (
        f"{type(layer).__name__}.{name}"
        for layer in layers(env, "env")
        for name, value in vars(layer).items()
        if value is part and name != "env"
    )
    return next(names, type(part).__name__)

"""Gymnasium's MuJoCo envs."""

import functools
import gc
import itertools
import sys
import zlib
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
from gymnasium.envs.registration import EnvSpec

from fastwrap import _core
from fastwrap._simulators.source import Source
from fastwrap._utils.checks import require
from fastwrap._utils.layers import is_from
from fastwrap._utils.saving import KEPT, InexactError, Saving

# Assets, which are large and stay as they were compiled, and the solver's scratch space.
_LEFT_OUT = ("mesh_", "tex_", "skin_", "bvh_", "oct_", "efc_", "iefc_", "island_", "map_", "_")
# The whole numbers that are settings. The rest of a model's are its structure, by which MuJoCo
# indexes its memory. So those are never taken from a file, and must be the same.
_SETTINGS = (
    *("geom_type", "contype", "conaffinity", "_condim", "_priority", "_group", "limited"),
    *("eq_active", "eq_active0", "gaintype", "biastype", "dyntype", "_sameframe", "_simple"),
    "dof_simplenum",
)
_CALLBACKS = [
    f"get_mjcb_{name}"
    for name in ("control", "passive", "sensor", "contactfilter", "act_dyn", "act_gain", "act_bias")
]
# What can be asked for by name, as in ``data.body("torso").xpos``.
_NAMED = ("actuator", "body", "cam", "eq", "geom", "jnt", "light", "sensor", "site", "tendon")


def _arrays(struct: Any) -> tuple[dict[str, bytes], dict[str, int]]:
    """Those that are saved, and a checksum of each of the others.

    A model's may be randomised. The data's are a step old, and envs compute rewards by them.
    """
    saved, others = {}, {}
    for name in _fields(struct.__class__):
        if type(array := getattr(struct, name)) is np.ndarray and array.size:
            if _is_saved(name, array):
                saved[name] = array.tobytes()
            else:
                others[name] = zlib.crc32(array.data)
    return saved, others


def _joined(arrays: dict[str, bytes]) -> tuple[str, bytes, bytes]:
    """As three values and not hundreds, which a snapshot takes much sooner."""
    ends = np.cumsum([len(data) for data in arrays.values()], dtype=np.int64)
    return " ".join(arrays), ends.tobytes(), b"".join(arrays.values())


def _split(joined: Any) -> dict[str, bytes]:
    if isinstance(joined, dict):  # Format 1.
        return joined
    names, ends, data = joined
    spans = itertools.pairwise([0, *np.frombuffer(ends, np.int64).tolist()])
    return {name: data[start:end] for name, (start, end) in zip(names.split(), spans, strict=True)}


def _is_saved(name: str, array: Any) -> bool:
    return array.dtype.kind in "fb" or name.endswith(_SETTINGS)


def _set_arrays(struct: Any, saved: dict[str, bytes]) -> None:
    for name in saved.keys() & _fields(struct.__class__):
        array, data = getattr(struct, name), saved[name]
        fits = type(array) is np.ndarray and array.nbytes == len(data)
        if fits and array.tobytes() != data and array.flags.writeable and _is_saved(name, array):
            array[...] = np.frombuffer(data, array.dtype).reshape(array.shape)


def _has_memory(struct: Any, view: Any) -> bool:
    each = (getattr(struct, name) for name in _fields(struct.__class__))
    return any(type(x) is np.ndarray and np.may_share_memory(x, view) for x in each)


@functools.cache
def _fields(cls: Hashable) -> list[str]:
    each = vars(cls).items()
    return [name for name, x in each if type(x) is property and not name.startswith(_LEFT_OUT)]


def _save_model(model: Any) -> dict[str, Any]:
    arrays, structure = _arrays(model)
    return {
        "arrays": _joined(arrays),
        "structure": structure,
        "options": _numbers(model.opt),
        "statistics": _numbers(model.stat),
    }


def _numbers(struct: Any) -> dict[str, Any]:
    return {name: np.array(getattr(struct, name)).tolist() for name in _fields(struct.__class__)}


def _check_model(model: Any, state: dict[str, Any]) -> None:
    for name, checksum in state.get("structure", {}).items():
        if hasattr(model, name) and zlib.crc32(getattr(model, name)) != checksum:
            raise InexactError(f"its {name} differs, which is part of a MuJoCo model's structure")


def _load_model(model: Any, state: dict[str, Any]) -> None:
    _set_arrays(model, _split(state["arrays"]))
    for struct, saved in [(model.opt, state["options"]), (model.stat, state.get("statistics", {}))]:
        for name in saved.keys() & _fields(struct.__class__):
            setattr(struct, name, np.array(saved[name]).tolist())


def _save_data(data: Any) -> dict[str, Any]:
    return {"arrays": _joined(_arrays(data)[0]), "time": data.time}


def _load_data(data: Any, state: dict[str, Any]) -> None:
    """``mj_forward`` would bring the derived arrays up to date, and so change the next reward."""
    switches = (
        {"eq_active": state["eq_active"].tobytes()} if "eq_active" in state else {}
    )  # Format 1.
    _set_arrays(data, _split(state["arrays"]) | switches)
    data.time = state["time"]


def _half_step(physics: Any) -> None:
    """dm_control stops in mid-step, and its next step goes on from the contacts found by then."""
    state = _save_data(physics.data.ptr)
    require("mujoco", "mujoco").mj_step1(physics.model.ptr, physics.data.ptr)
    _load_data(physics.data.ptr, state)


def is_model(obj: Any) -> bool:
    return type(obj).__name__ == "MjModel" and is_from(obj, "mujoco")


def global_callbacks() -> list[Any]:
    """Those that MuJoCo calls in a step of any model. Each is None unless it has been set."""
    mujoco = sys.modules.get("mujoco")
    return [getattr(mujoco, name)() for name in _CALLBACKS] if mujoco else []


def hidden_parts(obj: Any) -> list[Any]:
    """The references that MuJoCo's bindings hold in C++, where Python's collector cannot see them.

    A model and its data keep each array, to hand the same one to all who ask. The data keeps its
    model, and so does the ``opt`` that a fused step has taken from it.
    """
    if issubclass(type(obj), _core.MujocoStep):
        return [x for x in gc.get_referents(obj) if is_model(x)]
    if type(obj).__name__ not in ("MjModel", "MjData") or not is_from(obj, "mujoco"):
        return []
    structs = [obj, *(getattr(obj, name) for name in ("opt", "stat") if hasattr(obj, name))]
    for named in filter(None, (getattr(obj, name, None) for name in _NAMED)):
        with suppress(IndexError):
            structs += map(named, itertools.count())
    each = (getattr(struct, name) for struct in structs for name in _fields(struct.__class__))
    return [part for part in each if type(part) is np.ndarray or is_model(part)]


class Mujoco(Source):
    name, package = "mujoco", "gymnasium.envs.mujoco"
    saving: ClassVar[dict[str, Saving]] = {
        "mujoco._structs:MjModel": Saving(
            only=(), save=_save_model, check=_check_model, load=_load_model, has_memory=_has_memory
        ),
        "mujoco._structs:MjData": Saving(
            only=(), save=_save_data, load=_load_data, has_memory=_has_memory
        ),
        "mujoco.renderer:Renderer": KEPT,
        "mujoco.rendering.classic.renderer:Renderer": KEPT,
        f"{package}.mujoco_rendering:MujocoRenderer": KEPT,
        "dm_control.mujoco.engine:Physics": Saving(
            unsaved=("_contexts", "_contexts_lock", "_named", "_warnings"), after=_half_step
        ),
        "dm_control.mujoco.wrapper.core:MjModel": Saving(only=("_model",)),
        "dm_control.mujoco.wrapper.core:MjData": Saving(only=("_model", "_data")),
        "robosuite.utils.binding_utils:MjRenderContext": KEPT,
        f"{package}.mujoco_env:MujocoEnv": Saving(unsaved=("fullpath",)),
    }

    @classmethod
    def of_spec(cls, spec: EnvSpec) -> Source:
        require("mujoco", "mujoco")
        return cls(spec)

    @staticmethod
    def export_derived(env: Any) -> Any:
        """Contacts and constraint forces, which the next step works out anew."""
        if not hasattr(sys.modules["mujoco"], "mj_copyData"):
            raise InexactError("this MuJoCo cannot copy its contacts; upgrade it")
        return env.data

    @staticmethod
    def import_derived(env: Any, derived: Any) -> None:
        sys.modules["mujoco"].mj_copyData(env.data, env.model, derived)

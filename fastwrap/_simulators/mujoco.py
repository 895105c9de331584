"""Gymnasium's MuJoCo envs."""

import functools
from collections.abc import Hashable
from typing import Any, ClassVar

import numpy as np
from gymnasium.envs.registration import EnvSpec

from fastwrap._simulators.source import Source
from fastwrap._utils.checks import require
from fastwrap._utils.saving import KEPT, Saving

# Assets, which are large and stay as they were compiled, and the solver's scratch space.
_LEFT_OUT = ("mesh_", "tex_", "skin_", "bvh_", "oct_", "efc_", "iefc_", "island_", "map_", "_")
_WHOLE_NUMBERS = ("geom_type", "geom_contype", "geom_conaffinity", "geom_condim", "eq_active")


def _arrays(struct: Any) -> dict[str, bytes]:
    """A model's may be randomised. The data's are a step old, and envs compute rewards by them."""
    each = ((name, getattr(struct, name)) for name in _fields(struct.__class__))
    return {
        name: value.tobytes()
        for name, value in each
        if type(value) is np.ndarray
        and value.size
        and (value.dtype.kind == "f" or name in _WHOLE_NUMBERS)
    }


def _set_arrays(struct: Any, saved: dict[str, bytes]) -> None:
    for name, data in saved.items():
        array = getattr(struct, name, None)
        if array is not None and array.nbytes == len(data) and array.flags.writeable:
            array[...] = np.frombuffer(data, array.dtype).reshape(array.shape)


@functools.cache
def _fields(cls: Hashable) -> list[str]:
    each = vars(cls).items()
    return [name for name, x in each if type(x) is property and not name.startswith(_LEFT_OUT)]


def _save_model(model: Any) -> dict[str, Any]:
    options = {name: getattr(model.opt, name) for name in _fields(model.opt.__class__)}
    return {"arrays": _arrays(model), "options": {k: np.array(x) for k, x in options.items()}}


def _load_model(model: Any, state: dict[str, Any]) -> None:
    _set_arrays(model, state["arrays"])
    for name in state["options"].keys() & _fields(model.opt.__class__):
        setattr(model.opt, name, state["options"][name].tolist())


def _save_data(data: Any) -> dict[str, Any]:
    return {"arrays": _arrays(data), "time": data.time, "eq_active": _eq_active(data).copy()}


def _eq_active(data: Any) -> Any:
    """Before MuJoCo 3, the model has these switches."""
    return getattr(data, "eq_active", np.zeros(0))


def _load_data(data: Any, state: dict[str, Any]) -> None:
    """``mj_forward`` would bring the derived arrays up to date, and so change the next reward."""
    _set_arrays(data, state["arrays"])
    data.time, _eq_active(data)[:] = state["time"], state["eq_active"]


class Mujoco(Source):
    name, package = "mujoco", "gymnasium.envs.mujoco"
    saving: ClassVar[dict[str, Saving]] = {
        "mujoco._structs:MjModel": Saving(only=(), save=_save_model, load=_load_model),
        "mujoco._structs:MjData": Saving(only=(), save=_save_data, load=_load_data),
        "mujoco.renderer:Renderer": KEPT,
        "mujoco.rendering.classic.renderer:Renderer": KEPT,
        f"{package}.mujoco_rendering:MujocoRenderer": KEPT,
        f"{package}.mujoco_env:MujocoEnv": Saving(unsaved=("fullpath",)),
    }

    @classmethod
    def of_spec(cls, spec: EnvSpec) -> Source:
        require("mujoco", "mujoco")
        return cls(spec)

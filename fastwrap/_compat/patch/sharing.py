"""Finding a part of an env that something else holds, and that would go stale if the env moved."""

import gc
import weakref
from typing import Any

import numpy as np

from fastwrap._checkpoint.snapshots.capture import Capture
from fastwrap._checkpoint.snapshots.nodes import Node, placed
from fastwrap._engine.engine import Engine
from fastwrap._simulators import simulator_of
from fastwrap._simulators.mujoco import hidden_parts, is_model
from fastwrap._utils.layers import layers
from fastwrap._utils.references import parts_of, reachable, reachable_from_outside
from fastwrap._utils.saving import InexactError
from fastwrap._utils.types import Env

# The kinds of node, in a snapshot, that stand for what cannot change.
_UNCHANGING = ("definition", "function", "cell", "tuple", "scalar", "dtype")


def shared_state(engine: Engine) -> str | None:
    """In words, the first such part in a local engine. The caller must hold no part itself.

    Raises InexactError if a snapshot could not bring an env back.
    """
    if _first_shared(engine) is None:
        return None
    gc.collect()  # It is slow, but what refers to an env may be garbage.
    return _first_shared(engine)


def _first_shared(engine: Engine) -> str | None:
    outside = reachable_from_outside(engine, lambda obj: parts_of(obj) + hidden_parts(obj))
    envs, taken = engine.shards.local_envs, set(map(id, outside))
    if id(envs) in taken:
        return "the program holds its list of envs. Read the batch's attribute where it is needed"
    # The batch shows the first env's spaces as its own, and that env stays in this process.
    spaces = [(x.observation_space, x.action_space) for x in layers(envs[0], "env")]
    free, states = set(map(id, reachable(spaces))), list(map(_state_of, envs))
    for number, (roots, state) in enumerate(states):
        for part, node in state:
            if id(part) not in free and (id(part) in taken or _has_weak_reference(part)):
                place = placed(InexactError(""), roots, node).place
                return (
                    f"something outside env {number} refers to "
                    f"{'' if part is node.obj else 'a part of '}its {place}. Delete any variable "
                    "that holds it, also a loop's, and give each env its own copy of a config"
                )
        taken.update(id(part) for part, _ in state)
    return None


def _state_of(env: Env) -> tuple[list[Node], list[tuple[Any, Node]]]:
    """The root of its snapshot, and each object that can change, with the node that saves it."""
    capture = Capture()
    roots, state = capture.add([env]), list[tuple[Any, Node]]()
    simulator_of(env.unwrapped).export_derived(env.unwrapped)
    for node in capture.nodes:
        obj = node.obj
        if type(obj) is set:
            raise placed(InexactError("a set loses its order. Use a dict"), roots, node)
        is_enum = hasattr(type(obj), "__members__")  # Python's, or one from C++.
        if node.kind not in _UNCHANGING and not is_enum:
            parts = [obj, *hidden_parts(obj), *([obj.opt] if is_model(obj) else [])]
            parts += [obj.bit_generator] if type(obj) is np.random.Generator else []
            state += ((part, node) for part in parts)
    return roots, state


def _has_weak_reference(obj: Any) -> bool:
    """One with a callback is a table's or a finaliser's, through which nobody reads the object."""
    each = weakref.getweakrefs(obj)
    return any(type(x) in weakref.ProxyTypes or x.__callback__ is None for x in each)

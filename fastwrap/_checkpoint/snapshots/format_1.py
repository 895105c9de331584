"""Converting a snapshot of format 1, which 0.1.0 wrote, to format 2.

Format 1 named our classes by their private modules, and stored all their attributes as they were.
This is the only place that knows those names.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from fastwrap._checkpoint.snapshots.classes import KEY_MARK, form_of, name_of, our_definitions
from fastwrap._utils.saving import Stateful

#: The classes whose kind is not the name that they had.
_KINDS = {
    "fastwrap._patch.sb3.statistics:VecMonitor": "PatchedVecMonitor",
    "fastwrap._patch.sb3.statistics:VecNormalize": "PatchedVecNormalize",
    "fastwrap._pipelines.vec_env_api:_VecClipReward": "VecEnvAdapter",
}
#: The attributes that held a wrapper's transform.
_TRANSFORMS = ("_normalizer", "_stacker", "_tracker")
#: The flags that ``make`` set on wrappers.
_FLAGS = ("_as_shown", "_freezes_all", "_is_resumed", "_raw_reward_limit")
#: By the kind of a base class, the attributes that its constructor gives their equivalent.
_DERIVED = {
    "fastwrap:MapObservations": ("_apply",),
    "fastwrap:StackedObservations": ("_num_envs",),
    "fastwrap:VecEnvAdapter": ("_bounds",),
    "fastwrap:VecMap": ("_apply",),
    "fastwrap:VecVideoRecorder": ("_format",),
}

_Parts = dict[str, Any]


def convert(root: Any) -> None:
    """Change the nodes under ``root`` in place."""
    nodes = list(_nodes_under(root))
    for node in nodes:
        if node[0] in ("definition", "tuple"):
            node[1] = _renamed(node[1])
        elif node[0] == "object":
            node[1]["class"] = _renamed(node[1]["class"])
    classes = _ours_and_their_subclasses()
    objects = [node[1] for node in nodes if node[0] == "object" and node[1]["class"] in classes]
    for parts in objects:
        _convert_attributes(parts, classes[parts["class"]])
    for parts in objects:
        _move_into_transforms(parts, classes[parts["class"]])


def _nodes_under(root: Any) -> Iterator[list[Any]]:
    """Each once. A list of nodes is itself no node, and is never shared."""
    seen, pending = set(), [root]
    while pending:
        if type(node := pending.pop()) is not list or id(node) in seen:
            continue
        seen.add(id(node))
        yield node
        match node:
            case ["object", parts]:
                pending += parts.get("state"), *parts["attributes"].values()
                pending += *parts.get("keys", ()), *parts.get("items", ())
            case ["tuple" | "objects", _, items]:
                pending += items
            case ["partial" | "method" | "attribute" | "member" | "weak", *children]:
                pending += children


def _renamed(name: str) -> str:
    if not name.startswith("fastwrap."):
        return name
    return f"fastwrap:{_KINDS.get(name) or name.partition(':')[2].lstrip('_')}"


def _ours_and_their_subclasses() -> dict[str, set[type]]:
    """By name. A user's subclass has our attributes too, beside its own."""
    found: dict[str, set[type]] = defaultdict(set)
    pending = [x for each in our_definitions().values() for x in each if isinstance(x, type)]
    while pending:
        if (cls := pending.pop()) not in found[name_of(cls)]:
            found[name_of(cls)].add(cls)
            pending += type.__subclasses__(cls)
    return found


def _convert_attributes(parts: _Parts, classes: set[type]) -> None:
    """Our classes of one name do the same in different APIs, so their keys never conflict."""
    old = parts["attributes"]
    if state_keys := [key for x in classes if issubclass(x, Stateful) for key in x.state_keys]:
        parts["attributes"] = {
            k.lstrip("_"): x for k, x in old.items() if k.lstrip("_") in state_keys
        }
        return
    savings = [form_of(cls).saving for cls in classes]
    keys = {f"_{key}": KEY_MARK + key for saving in savings for key in saving.keys}
    if "_transform" in keys:
        keys |= {name: keys["_transform"] for name in _TRANSFORMS if _is_ours(old.get(name))}
        del keys["_transform"]
    dropped = {*_FLAGS, *(name for saving in savings for name in saving.unsaved)}
    dropped.update(name for kind in _kinds(classes) for name in _DERIVED.get(kind, ()))
    parts["attributes"] = {keys.get(k, k): x for k, x in old.items() if k not in dropped}


def _move_into_transforms(parts: _Parts, classes: set[type]) -> None:
    attributes, kinds = parts["attributes"], _kinds(classes)
    if "fastwrap:VecNormalize" in kinds:
        learns = attributes.pop("training")
        for key, switch in [("@observations", "norm_obs"), ("@rewards", "norm_reward")]:
            attributes[key][1]["attributes"].update(learns=learns, enabled=attributes.pop(switch))
    elif "fastwrap:ClipReward" in kinds and "min_reward" in attributes:
        bounds = {"low": attributes.pop("min_reward"), "high": attributes.pop("max_reward")}
        attributes["@transform"] = _object("fastwrap:RewardClipper", bounds)
    elif "fastwrap:ByAgent" in kinds:
        states = [_dict(_state_of_map(item).items()) for item in parts.pop("items")]
        parts["attributes"] = {"agents": _dict(zip(parts.pop("keys"), states, strict=True))}
    elif attributes.get("@map", [None])[0] == "tuple":
        attributes["@map"] = _object("fastwrap:FrameMap", _state_of_map(attributes["@map"]))


def _state_of_map(node: list[Any]) -> dict[str, Any]:
    """A FrameMap was a tuple of its space and its function."""
    return {"space": node[2][0]} if node[0] == "tuple" else node[1]["attributes"]


def _kinds(classes: set[type]) -> set[str]:
    return {name_of(base) for cls in classes for base in cls.__mro__}


def _is_ours(node: Any) -> bool:
    return type(node) is list and node[0] == "object" and node[1]["class"].startswith("fastwrap:")


def _object(name: str, attributes: dict[str, Any], **parts: Any) -> list[Any]:
    return ["object", {"class": name, "attributes": attributes, **parts}]


def _dict(pairs: Any) -> list[Any]:
    pairs = list(pairs)
    return _object("builtins:dict", {}, keys=[k for k, _ in pairs], items=[x for _, x in pairs])

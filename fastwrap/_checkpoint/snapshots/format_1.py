"""Converting a snapshot of format 1, which 0.1.0 wrote, to format 2.

Format 1 was a pickle of nested lists, each of which started with its kind. It named our classes by
their private modules, and stored all their attributes as they were. This is the only place that
knows those lists and names.
"""

import inspect
import io
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from fastwrap._checkpoint.snapshots.classes import (
    ATOMS,
    KEY_MARK,
    form_of,
    name_of,
    our_definitions,
)
from fastwrap._checkpoint.snapshots.identity import difference, is_setting
from fastwrap._checkpoint.snapshots.known import MISSING, TRUST, Known, unpickle
from fastwrap._checkpoint.snapshots.nodes import Node
from fastwrap._checkpoint.statistics import inert_pickle
from fastwrap._utils.saving import InexactError, Stateful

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
    "fastwrap:CollectEpisodes": ("_has_lives",),
    "fastwrap:MapObservations": ("_apply",),
    "fastwrap:StackedObservations": ("_num_envs",),
    "fastwrap:VecEnvAdapter": ("_bounds",),
    "fastwrap:VecMap": ("_apply",),
    "fastwrap:VecVideoRecorder": ("_format",),
}

#: The kinds that are now calls, with what is called.
_CALLS = {
    **{kind: f"builtins:{kind}" for kind in ("slice", "range", "method")},
    "attribute": "builtins:getattr",
    "partial": "functools:partial",
    "weak": name_of(weakref.ref),
}

_Parts = dict[str, Any]


def decode(data: bytes) -> dict[str, Any]:
    """As ``tables.decode`` does for format 2."""
    contents = inert_pickle.load(data)
    _rename(root := contents["state"])
    lists = {id(each): each for each in _nodes_under(root)}
    nodes = {key: Node(each[0], given=True) for key, each in lists.items()}

    def convert(child: Any) -> Any:
        if type(child) is not list and type(child) not in ATOMS:
            raise InexactError(f"it is damaged: its data names {getattr(child, 'name', 'a tuple')}")
        return nodes[id(child)] if type(child) is list else child

    for key, node in nodes.items():
        _describe(node, lists[key])
        for name in ("keys", "items", "state"):
            setattr(node, name, list(map(convert, getattr(node, name))))
        node.attributes = {name: convert(child) for name, child in node.attributes.items()}
    for node in nodes.values():
        if node.kind == "member":
            node.kind, node.name, node.items = "call", node.items[0].name, node.items[1:]
        elif node.kind == "partial":
            state = Node("tuple", "builtins:tuple", items=[*node.items, None])
            node.kind, node.items, node.state = "call", node.items[:1], [state]
    return {"platform": contents["platform"], "roots": [convert(root)]}


def _describe(node: Node, old: list[Any]) -> None:
    """Format 1 did not say which data was given, so any may be."""
    match old:
        case ["object", parts]:
            node.name, node.home = parts["class"], parts.get("home", "")
            node.facts = {key: parts[key] for key in ("identity", "maxlen") if key in parts}
            node.keys, node.items = parts.get("keys", ()), parts.get("items", ())
            node.attributes = parts["attributes"]
            node.state = [parts["state"]] if "state" in parts else []
        case ["array" | "scalar", (dtype, shape, axes, data), *is_foreign]:
            node.facts, node.items = {"dtype": str(dtype), "shape": [*shape], "axes": axes}, [data]
            node.facts |= {"is_simulators": True, "is_unsure": True} if any(is_foreign) else {}
        case ["view", root, dtype, shape, offset, strides]:
            node.facts = {"dtype": str(dtype), "shape": shape, "offset": offset, "strides": strides}
            node.items = [root]
        case ["objects", shape, items]:
            node.facts, node.items = {"shape": shape}, items
        case ["tuple", name, items]:
            node.name, node.items = name, items
        case ["dtype", dtype]:
            node.items = [str(dtype)]
        case ["definition", name, signature, *held]:
            node.name, node.facts = name, {"signature": repr(signature)} if held else {}
            if held and not name.startswith("fastwrap:"):
                node.kind, node.facts["settings"], node.items = "closure", held[0], held[1:]
        case [kind, *parts]:
            node.name, node.items = _CALLS.get(kind, ""), parts
            node.kind = "call" if kind in _CALLS and kind != "partial" else kind


def closure(node: Node, own: Node | None, known: Known) -> Any:
    """Of a local function there are only the numbers and words that it held, or its pickle."""
    differs = own and difference(node.facts["settings"], _settings_in(own.obj))
    if own and not differs:
        return own.obj
    if known.trust and node.items[0] is not None:
        return unpickle(io.BytesIO(node.items[0]), trust=True)
    if own is None and node.items[0] is None:
        return known.value(node.name)
    if own and known.trust:
        return own.obj
    how = f"and {differs}" if differs else MISSING
    raise InexactError(f"it holds the function {node.name}, {how}. {TRUST}")


def _settings_in(function: Any) -> dict[str, str]:
    parameters = inspect.signature(function, follow_wrapped=False).parameters
    held = {name: parameter.default for name, parameter in parameters.items()}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # It is empty.
            held[name] = cell.cell_contents
    return {name: str(x) for name, x in held.items() if is_setting(name, x)}


def _rename(root: Any) -> None:
    """Give our classes and attributes their present names, in place."""
    nodes = list(_nodes_under(root))
    for node in nodes:
        if node[0] in ("definition", "tuple"):
            node[1] = _renamed(node[1])
        elif node[0] == "object":
            node[1]["class"] = _renamed(node[1]["class"])
    for node in nodes:
        if node[0] == "object":
            _pass_over_checks(node[1])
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
            case ["slice" | "range", *children]:
                pending += children
            case ["view", whole, *_]:
                pending.append(whole)


def _pass_over_checks(parts: _Parts) -> None:
    """A layer that only warned lay around a VecEnv whose envs had an ``outer_wrapper``."""

    def inner(node: Any) -> Any:
        is_check = _is_ours(node) and node[1]["class"] == "fastwrap:VecCheckEndings"
        return node[1]["attributes"]["venv"] if is_check else node

    parts["attributes"] = {name: inner(node) for name, node in parts["attributes"].items()}
    if "items" in parts:
        parts["items"] = list(map(inner, parts["items"]))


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

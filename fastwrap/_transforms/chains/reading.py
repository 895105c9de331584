"""Reading the traits of every layer between a caller and its simulators."""

import functools
import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import gymnasium as gym

from fastwrap._simulators import simulator_of
from fastwrap._transforms.chains import peers
from fastwrap._utils.layers import assembly_of, is_from, layers, own_attribute, stored_in
from fastwrap._utils.traits import Trait

# The last three lead through SuperSuit's batch of one game, to that game's wrappers.
INWARDS = ("env", "gym_env", "par_env", "aec_env")


class Layer(NamedTuple):
    """What can be said of a layer in another process. The name is only for messages."""

    name: str
    traits: Trait


#: Layers from the outermost to the innermost.
Chain: TypeAlias = tuple[Layer, ...]

_UNNAMED = (
    Layer("a wrapper that changes them", Trait.CHANGES_REWARDS),
    Layer("a wrapper that ends lives", Trait.ENDS_LIVES),
    Layer("AtariPreprocessing", Trait.CUTS_GAMES),
    Layer("a normaliser", Trait.NORMALIZES_OBSERVATIONS),
    Layer("a normaliser", Trait.NORMALIZES_REWARDS),
)


def traits_of(layer: Any) -> Trait:
    """What ``layer`` itself does, and not what the layers inside it do."""
    cls: Any = type(layer)
    owner, declared = _declaration(cls)
    if owner is None:
        held = (x for name, x in peers.HELD.items() if stored_in(layer, name) is not None)
        return _union(held) | simulator_of(layer).traits_of(layer)
    try:
        traits: Trait = layer._traits if declared is None else declared(layer)
    except AttributeError:  # It is a subclass that never called its base's constructor.
        return Trait.NONE
    if Trait.BLIND in traits and (cls.step, cls.reset) != (owner.step, owner.reset):
        return traits & ~Trait.BLIND
    return traits


def chain_of(env: Any, *inwards: str) -> Chain:
    """The layers of ``env`` in this process, as far as a batch's base."""
    return tuple(Layer(type(each).__name__, traits_of(each)) for each in layers(env, *inwards))


def chain_in_env(env: Any) -> Chain:
    """The layers of one of a batch's envs, which may be a game."""
    return chain_of(env, *INWARDS)


def chains_inside(env: Any) -> list[Chain]:
    """The chain of each separate env in a batch. Empty if it has none, or cannot be asked."""
    *_, base = layers(env)
    if envs := local_envs(base):
        return list(map(chain_in_env, envs))
    if schedule := schedule_of(base):
        return [schedule.engine.descriptions[env_id].chain for env_id in schedule.rows]
    with suppress(Exception):  # Many a hand-made batch has only stubs for asking its envs.
        is_sb3 = is_from(base, "stable_baselines3") and hasattr(base, "remotes")
        return [_chain_in_sb3s_workers(base) if is_sb3 else _chain_in_other_workers(base)]
    return []


def chains(env: Any) -> list[Chain]:
    """Each whole chain from ``env`` to a simulator. There is at least one."""
    outer = chain_of(env)
    whole = [outer + inner for inner in chains_inside(env)] or [outer]
    if (assembly := assembly_of(env)) is None or not assembly.recipe.monitor:
        return whole
    return [_vouched_for(chain, max(0, len(outer) - assembly.depth)) for chain in whole]


def _vouched_for(chain: Chain, start: int) -> Chain:
    """The monitor that ``make`` adds, from ``start`` inwards, is right whatever lies inside it."""
    for depth, (name, traits) in enumerate(chain[start:], start):
        if Trait.RECORDS in traits:
            return *chain[:depth], Layer(name, traits | Trait.KNOWS_GAMES), *chain[depth + 1 :]
    return chain


def has(chain: Iterable[Layer], trait: Trait) -> bool:
    return any(layer.traits & trait for layer in chain)


def has_lives(env: Any) -> bool:
    """Whether a wrapper in a batch's envs ends an episode at each lost life."""
    return any(has(chain, Trait.ENDS_LIVES) for chain in chains_inside(env))


def local_envs(base: Any) -> list[Any]:
    """The envs of a batch that keeps them all in this process, and shows them."""
    envs = own_attribute(base, "envs") or own_attribute(base, "vec_envs")
    return list(envs) if hasattr(base, "num_envs") and isinstance(envs, list | tuple) else []


def schedule_of(base: Any) -> Any:
    """The schedule of a batch that runs on our engine, or None."""
    return own_attribute(base, "_schedule") if is_from(base, "fastwrap") else None


def call_in_peers_workers(base: Any, method: str, *arguments: Any) -> list[Any]:
    is_vector_env = isinstance(base, gym.vector.VectorEnv)
    return list(getattr(base, "call" if is_vector_env else "env_method")(method, *arguments))


@dataclass
class _Question:
    """SB3's workers answer ``env_is_wrapped(question)`` by asking ``isinstance`` of each layer."""

    trait: Trait
    is_under_a_monitor: bool

    def __instancecheck__(self, layer: Any) -> bool:
        if self.is_under_a_monitor:
            return Trait.RECORDS in traits_of(layer) and has(chain_of(layer, "env"), self.trait)
        return self.trait in traits_of(layer)


def _chain_in_sb3s_workers(base: Any) -> Chain:
    """As much of the order as a score depends on: what lies outside the monitor, and inside."""

    def found(is_inside: bool) -> list[Layer]:
        return [x for x in _UNNAMED if any(base.env_is_wrapped(_Question(x.traits, is_inside)))]

    records = all(base.env_is_wrapped(_Question(Trait.RECORDS, False)))
    return (*found(False), *[Layer("a monitor", Trait.RECORDS)] * records, *found(True))


def _chain_in_other_workers(base: Any) -> Chain:
    """Gymnasium's workers run none of our code, and tell only which attributes their envs have.

    That does not give the order of the layers. A recorder is taken to be the innermost, which is
    where the peers' factories put it.
    """

    def all_have(name: str) -> bool:
        if isinstance(base, gym.vector.VectorEnv):
            return all(call_in_peers_workers(base, "has_wrapper_attr", name))
        return bool(base.has_attr(name))

    def value(name: str) -> Any:
        return all_have(name) and call_in_peers_workers(base, "get_wrapper_attr", name)[0]

    if all_have("_no_env_has_this"):
        return ()
    # Any env may keep a number called reward, but ALE's does not.
    changes_rewards = all_have("reward") and (all_have("func") or all_have("ale"))
    records = all_have("get_episode_rewards") or value("_stats_key") == "episode"
    found = [
        *(Layer(f"the wrapper with {x}", peers.HELD[x]) for x in filter(all_have, peers.HELD)),
        Layer("a RewardWrapper", Trait.CHANGES_REWARDS.when(changes_rewards)),
        Layer("a monitor", Trait.RECORDS.when(records)),
        Layer("AtariPreprocessing", Trait.CUTS_GAMES.when(value("terminal_on_life_loss"))),
    ]
    return tuple(layer for layer in found if layer.traits)


@functools.lru_cache(1024)
def _declaration(cls: type) -> tuple[Any, Callable[[Any], Trait] | None]:
    """The nearest base that has traits, and the function that gives them if it is a peer's."""
    for base in cls.__mro__:
        if "_traits" in vars(base) and base.__module__.startswith("fastwrap."):
            return base, None
        entry = peers.DECLARED.get(f"{base.__module__}.{base.__qualname__}")
        if isinstance(entry, Trait):
            return base, functools.partial(lambda traits, _: traits, entry)
        if entry is not None:
            return base, entry
    return None, None


def _union(traits: Iterable[Trait]) -> Trait:
    return functools.reduce(operator.or_, traits, Trait.NONE)

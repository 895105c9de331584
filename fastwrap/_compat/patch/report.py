"""What the patch has built and what it has left to the peers, and the report of that."""

from collections import Counter
from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import gymnasium as gym

from fastwrap._compat.patch.moving import Movable, Whereabouts
from fastwrap._transforms.chains.reading import chain_of, has
from fastwrap._utils.layers import is_from, layers, own_attribute
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env
from fastwrap.replay import ReplayBuffer

#: A run over every Atari game has dozens of different chains, and the report should stay short.
_MAX_CHAINS = 3

_NOTHING = "nothing was replaced in this process"


class Record:
    """Holds only text and counts, so it keeps no env alive, and can tell of those that are gone."""

    def __init__(self) -> None:
        self._built: set[str] = set()
        self._has_built_a_buffer = False
        self._reasons_to_keep: dict[str, str] = {}
        self._batches: list[Whereabouts] = []
        self._chains_in_workers: Counter[str] = Counter()
        # Each Atari game has a key, under which an outer wrapper's chain replaces an inner one's.
        self._keys: WeakKeyDictionary[Env, object] = WeakKeyDictionary()
        self._atari_chains: dict[object, tuple[str, bool]] = {}  # With whether it is fused.

    def note_built(self, instance: Any) -> None:
        """One of our classes has been built in a peer's place."""
        self._built.add(type(instance).__name__)
        self._has_built_a_buffer |= issubclass(type(instance), ReplayBuffer)
        if issubclass(type(instance), Movable):
            self._batches.append(instance._schedule.whereabouts)
        engine = own_attribute(instance, "_engine")
        if engine is None:
            self._note_env(instance)
        elif len(engine.shards.local_envs) < engine.num_envs:
            for description in engine.descriptions:
                self._chains_in_workers[description.text] += 1
                if description.module.partition(".")[0] == "ale_py":
                    self._atari_chains[object()] = (
                        description.text,
                        has(description.chain, Trait.FUSED),
                    )
        else:
            for env in engine.shards.local_envs:
                self._note_env(env)

    def note_kept(self, cls: type, reason: str) -> None:
        """``cls`` has been built as it is. The first reason is the one that is reported."""
        self._reasons_to_keep.setdefault(cls.__name__, reason)

    def report(self) -> str:
        return "\n".join(f"fastwrap: {line}" for line in self._lines())

    def _note_env(self, env: Any) -> None:
        *_, base = layers(env, "env")
        if is_from(base, "ale_py") and isinstance(base, gym.Env):
            is_fused = has(chain_of(env), Trait.FUSED)
            self._atari_chains[self._keys.setdefault(base, object())] = str(env), is_fused

    def _lines(self) -> Iterator[str]:
        yield f"replaced {', '.join(sorted(self._built))}" if self._built else _NOTHING
        yield from _by_chain("workers ran", self._chains_in_workers)
        for text, count in Counter(map(str, self._batches)).items():
            yield text if count == 1 else f"{text} ({count} such batches)"
        games = list(self._atari_chains.values())
        if fused := sum(is_fused for _, is_fused in games):
            yield f"the Atari step was fused in {_envs(fused)}"
        unfused = Counter(chain for chain, is_fused in games if not is_fused)
        yield from _by_chain("the Atari step was not fused in", unfused)
        for name, reason in sorted(self._reasons_to_keep.items()):
            yield f"left {name} as it is: {reason}"
        if self._has_built_a_buffer:
            yield "a saved replay buffer needs fastwrap to load, though a saved model does not"


def _by_chain(opening: str, counts: Counter[str]) -> Iterator[str]:
    ranked = counts.most_common()
    for chain, count in ranked[:_MAX_CHAINS]:
        yield f"{opening} {_envs(count)}: {chain}"
    if others := sum(count for _, count in ranked[_MAX_CHAINS:]):
        yield f"{opening} {_envs(others)} of other kinds"


def _envs(count: int) -> str:
    return "1 env" if count == 1 else f"{count} envs"

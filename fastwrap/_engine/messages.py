"""Everything that the engine and a shard say to each other.

Envs are named by id, which is their index among all of the engine's envs. Every request but
``Close`` gets one reply, and each env's replies come in the order that it was asked.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from fastwrap._engine.buffers import Buffers
from fastwrap._engine.workers.memory import SharedFile
from fastwrap._simulators.games.game import Agent
from fastwrap._transforms.chains.reading import Chain
from fastwrap._utils.types import Array, Info, Space


class Convention(NamedTuple):
    """How the API in use expects envs to be treated."""

    #: The value of a Gymnasium ``AutoresetMode``.
    autoreset: str
    #: The keywords that a requested reset passes even when they are None.
    reset_keywords: tuple[str, ...]
    #: Whether envs in this process raise their own exceptions, and not WorkerError.
    raw_errors: bool = False
    #: Whether an observation with fractions, in a space of integers, is an error.
    exact_integers: bool = False
    #: Whether a reward may be an array, with an entry for each agent.
    array_rewards: bool = False
    #: Whether a Dict action's keys come in the batched space's order, and not in the env's own.
    batched_key_order: bool = False
    #: Whether an env whose game is over waits for the engine to reset it.
    has_spares: bool = False
    #: Whether infos of plain numbers are packed as bytes, to cross to another process or to fill
    #: columns.
    packs_infos: bool = False


class Description(NamedTuple):
    """What the engine needs to know of an env that may run elsewhere. The spaces are a row's."""

    observation_space: Space
    action_space: Space
    metadata: dict[str, Any]
    render_mode: str | None
    env_id: str | None
    #: The module that defines the innermost env's class.
    module: str
    must_reset_first: bool
    text: str
    #: The traits of the env's layers.
    chain: Chain = ()
    #: If it is a game, the agent of each of its rows.
    agents: tuple[Agent, ...] = ()
    #: The files that its monitors write.
    logs: tuple[str, ...] = ()


class Build(NamedTuple):
    """Make the envs. The reply is ``Answered``, with a Description of each.

    If an env cannot share a process with those before it, the shard gives up that env and all
    after it. Each of them has the reason, as text, in place of a Description.
    """

    #: Whether they take the place of envs that were lost, whose logs they must continue.
    is_replacement: bool = False


class Attach(NamedTuple):
    """From now on, leave results in ``buffers``. The reply is ``Answered``, with nothing."""

    buffers: Buffers
    convention: Convention
    #: The file in which ``Publish`` names its places, if there is one.
    file: SharedFile | None = None


class Publish(NamedTuple):
    """From now on, also write a leaf's rows to the slot that a request names. Answered likewise."""

    leaf: int
    #: Where the first slot begins in the file, and how far apart slots are.
    offset: int
    stride: int
    #: The arguments of a ``FrameRing``, if it is the stacks of those rows that are wanted.
    ring: tuple[Any, ...] | None


class Resume(NamedTuple):
    """Carry on from lost envs, whose last results are in the buffers. Answered with nothing."""

    #: The seed that each env had been given, mixed anew; None if it had been given none.
    seeds: list[int | None]


class Reset(NamedTuple):
    """Reset these envs, each with its seed and options. The reply is ``Stepped``."""

    envs: list[int]
    seeds: list[int | None]
    options: list[Info | None]
    #: As for ``Step``.
    slot: int


class Step(NamedTuple):
    """Give each of these envs its action. The reply is ``Stepped``."""

    envs: list[int]
    actions: Any
    #: The slot that is to get the observations too, or -1.
    slot: int


class Call(NamedTuple):
    """Run one of ``calls.CALLS`` in each of these envs. The reply is ``Answered``."""

    envs: list[int]
    command: str
    arguments: list[tuple[Any, ...]]
    #: False if nobody will read the results, which then are not sent.
    wants_results: bool = True


class Stepped(NamedTuple):
    """What a step or a reset gave, besides what is now in the buffers.

    A game has a list, with an entry for each row, in place of each info and last observation.
    """

    #: One for each env of the request: a dict, or the bytes of one that is packed.
    infos: list[Any]
    #: By id, for an episode that ended in same-step mode: its last observation, and the reset info.
    endings: dict[int, tuple[Any, Any]]
    #: With spares, the envs whose game is over. They have not been reset.
    retired: list[int]
    #: By id, the rewards that are arrays.
    reward_arrays: dict[int, Array]


class Answered(NamedTuple):
    results: list[Any]
    #: Whether a call has changed an env, so that spares and replacements need it too.
    has_changed: bool = False


class Failed(NamedTuple):
    """The reply to a request that could not be carried out."""

    #: The exception to raise.
    error: Exception
    #: Whether the shard is gone or stuck. It then gives this reply to every request.
    is_lost: bool = False


# A worker cannot share Python objects, so on the wire these stand for some of the above.


class Unpack(NamedTuple):
    """``Build``, with the factories and the program's state, unless they were inherited."""

    is_replacement: bool
    factories: bytes | None
    #: The offset and the size, in the shared file, of what ``program.pack`` gave.
    program: tuple[int, int] | None


class MapBuffers(NamedTuple):
    """``Attach``, with the place of the buffers in the shared file."""

    space: Space
    num_envs: int
    num_agents: int
    offset: int
    has_backup: bool
    convention: Convention

    @classmethod
    def of(cls, request: Attach, offset: int) -> "MapBuffers":
        buffers, convention, _ = request
        counts, has_backup = (buffers.num_envs, buffers.num_agents), buffers.backup is not None
        return cls(buffers.tree.space, *counts, offset, has_backup, convention)

    def buffers(self, allocate: Callable[[int], Array] | None) -> Buffers:
        """Buffers with the form of the main process's."""
        space, num_envs, num_agents, _, has_backup, _ = self
        return Buffers(space, num_envs, allocate, num_agents=num_agents, has_backup=has_backup)


class Raised(NamedTuple):
    """``Failed``, for an env's exception."""

    env_index: int
    summary: str
    remote_traceback: str
    pickled: bytes | None
    is_missing_attribute: bool


class Close(NamedTuple):
    """Close the envs and exit."""


Request: TypeAlias = Build | Attach | Publish | Resume | Reset | Step | Call
Reply: TypeAlias = Stepped | Answered | Failed

"""Stepping any vector env inside ``jax.jit`` and ``lax.scan``. Importing this imports JAX."""

from collections.abc import Callable
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.error import AlreadyPendingCallError, NoAsyncCallError
from gymnasium.vector import AutoresetMode

from fastwrap import _core
from fastwrap._api.conversions.tensors import dense_final_obs
from fastwrap._api.vector.base import (
    AnyVectorEnv,
    autoreset_mode_of,
    batch_size_of,
    check_is_vector,
)
from fastwrap._transforms.chains.reading import chains, has
from fastwrap._transforms.chains.scores import is_record
from fastwrap._utils.checks import require
from fastwrap._utils.spaces import Tree, is_array, shape_of
from fastwrap._utils.tensors import as_array
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Array, VectorStep

if TYPE_CHECKING:
    import jax
else:
    jax = require("jax", "jax")

from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback

__all__ = ["xla"]

# Each array that crosses into XLA costs several microseconds, so all the small results share one
# of int32. These are its rows. The first two hold the bits of a float32.
_REWARD, _RETURN, _LENGTH, _HAS_RECORD, _TERMINATED, _TRUNCATED, _ENV_ID = _COLUMNS = range(7)


def xla(
    env: AnyVectorEnv,
) -> tuple[jax.Array, Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """Make functions that step ``env`` inside ``jit`` and ``lax.scan``, as EnvPool's ``xla`` does.

    Reset the env from Python first. Each function returns a new handle, which the next call must
    take: that is what keeps the calls in order. An exception in an env arrives as a
    ``jax.errors.JaxRuntimeError`` that holds its traceback.

    Parameters
    ----------
    env : VectorEnv
        Its spaces may nest, and must hold only arrays. It may have a ``batch_size``.

    Returns
    -------
    handle : jax.Array
        For the first call.
    recv : callable
        ``recv(handle)`` returns a handle and ``(observations, rewards, terminated, truncated,
        infos)``. The infos have ``final_obs`` and ``env_id``. If the env has a monitor they also
        have ``episode``, with the ``r`` and ``l`` of the episodes that ``_episode`` marks.
    send : callable
        ``send(handle, actions, env_id=None)`` returns a handle.
    step : callable
        ``step(handle, actions, env_id=None)`` is ``send`` and then ``recv``.
    """
    host = _Host(env)

    def recv(handle: jax.Array) -> Any:
        handle, arrays = _call(host.recv, host.shapes, handle)
        return handle, host.unpack(arrays)

    def send(handle: jax.Array, actions: Any, env_id: Any = None) -> Any:
        return _call(host.send, [], handle, actions, env_id)[0]

    def step(handle: jax.Array, actions: Any, env_id: Any = None) -> Any:
        handle, arrays = _call(host.step, host.shapes, handle, actions, env_id)
        return handle, host.unpack(arrays)

    # Without jit, each call from Python would compile its callback again.
    return jax.numpy.zeros((), np.int32), jax.jit(recv), jax.jit(send), jax.jit(step)


def _call(
    function: Callable[..., list[Array]], shapes: list[Any], handle: jax.Array, *arguments: Any
) -> Any:
    """Trace a call of ``function`` on the host. Returns the next handle, and the results."""
    leaves, structure = jax.tree.flatten(arguments)

    def run(*given: Any) -> list[Array]:
        return function(*jax.tree.unflatten(structure, map(as_array, given)))

    # Of JAX's two callbacks, this one costs far less, but gets the device's own memory.
    def in_place(_context: Any, outputs: Any, _handle: Any, *given: Any) -> None:
        for output, result in zip(outputs[1], run(*given), strict=True):
            np.asarray(output)[...] = result

    def with_copies(handle: Any, *given: Any) -> Any:
        pairs = zip(run(*given), shapes, strict=True)
        return handle, [np.asarray(result, shape.dtype) for result, shape in pairs]

    outputs = _shape(handle.shape, handle.dtype), shapes
    if jax.default_backend() != "cpu":
        return io_callback(with_copies, outputs, handle, *leaves, ordered=True)
    call = buffer_callback(in_place, outputs, has_side_effect=True, input_output_aliases={0: 0})
    return call(handle, *leaves)


def _shape(shape: tuple[int, ...], dtype: Any) -> Any:
    """The type of a result. Unless JAX is set to 64 bits, it has 32."""
    return jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(dtype))  # type: ignore[no-untyped-call]


class _Host:
    """The env's side of the calls. Results are a flat list of arrays with these ``shapes``."""

    def __init__(self, env: AnyVectorEnv) -> None:
        check_is_vector(env)
        self._env: Any = env
        self._tree, self._batch_size = Tree(env.single_observation_space), batch_size_of(env)
        for leaf in (*self._tree.leaves, *Tree(env.single_action_space).leaves):
            if not is_array(leaf):
                raise TypeError(f"JAX has only arrays of numbers, and the env has a {leaf}")
        mode = autoreset_mode_of(env)
        if mode is AutoresetMode.DISABLED:
            raise ValueError("traced code cannot reset envs; use another autoreset_mode")
        self._is_same_step = mode is AutoresetMode.SAME_STEP
        self._has_monitor = any(has(chain, Trait.RECORDS) for chain in chains(env))
        self._ids = np.arange(self._batch_size or env.num_envs)
        #: In lock step, ``send`` takes the whole step and keeps its result here.
        self._sent: VectorStep | None = None

        rows = len(self._ids)
        leaves = [_shape((rows, *shape_of(leaf)), leaf.dtype) for leaf in self._tree.leaves]
        finals = leaves if self._is_same_step else []
        self.shapes = [_shape((len(_COLUMNS), rows), np.int32), *leaves, *finals]
        #: The places of the arrays of whole numbers that have fewer bits in JAX.
        self._narrowed = [
            place
            for place, (shape, leaf) in enumerate(zip(self.shapes[1:], cycle(self._tree.leaves)), 1)
            if shape.dtype.kind in "iu" and shape.dtype != leaf.dtype
        ]

    def send(self, actions: Any, env_id: Array | None) -> list[Array]:
        if self._batch_size:
            self._env.send(actions, *([] if env_id is None else [env_id]))
        elif self._sent is not None:
            raise AlreadyPendingCallError("a step is under way; call recv first", "step")
        elif env_id is not None and not np.array_equal(env_id, self._ids):
            raise ValueError(f"with no batch_size, env_id must be all envs in order; got {env_id}")
        else:
            self._sent = self._env.step(actions)
        return []

    def recv(self) -> list[Array]:
        if self._batch_size:
            return self._pack(self._env.recv())
        step, self._sent = self._sent, None
        if step is None:
            raise NoAsyncCallError("no step is under way; call send first", "step")
        return self._pack(step)

    def step(self, actions: Any, env_id: Array | None) -> list[Array]:
        self.send(actions, env_id)
        return self.recv()

    def _pack(self, step: VectorStep) -> list[Array]:
        observations, rewards, terminated, truncated, infos = step
        columns = np.zeros((len(_COLUMNS), len(self._ids)), np.int32)
        floats = columns.view(np.float32)
        floats[_REWARD] = rewards
        columns[_ENV_ID] = infos["env_id"] if self._batch_size else self._ids
        if ended := _core.rows_where(_core.either(terminated, truncated)):
            columns[_TERMINATED], columns[_TRUNCATED] = terminated, truncated
        # A monitor inside a same-step env has its records in the episode's last info.
        last = infos if "episode" in infos else infos.get("final_info", infos)
        if is_record(last.get("episode")):
            record = last["episode"]
            columns[_HAS_RECORD], columns[_LENGTH] = last["_episode"], record["l"]
            floats[_RETURN] = record["r"]
        arrays = [columns, *self._tree.flatten(observations)]
        if self._is_same_step:
            if ended:
                observations = dense_final_obs(self._tree, observations, infos, ended)
            arrays += self._tree.flatten(observations)
        for place in self._narrowed:
            if np.any(arrays[place] != arrays[place].astype(self.shapes[place].dtype)):
                raise OverflowError("an observation needs 64 bits; set JAX's jax_enable_x64")
        return arrays

    def unpack(self, arrays: list[jax.Array]) -> tuple[Any, ...]:
        """The traced inverse of ``_pack``."""
        (columns, *leaves), count = arrays, len(self._tree.leaves)
        floats, flags = columns.view(np.float32), columns.astype(bool)
        infos = {"final_obs": self._tree.build(leaves[-count:]), "env_id": columns[_ENV_ID]}
        if self._has_monitor:
            infos["episode"] = {"r": floats[_RETURN], "l": columns[_LENGTH]}
            infos["_episode"] = flags[_HAS_RECORD]
        observations = self._tree.build(leaves[:count])
        return observations, floats[_REWARD], flags[_TERMINATED], flags[_TRUNCATED], infos

"""Batches that give and take torch tensors. No later step changes a tensor that they returned."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from fastwrap import _core
from fastwrap._api.conversions.tensors import dense_final_obs
from fastwrap._api.env.base import frame_count
from fastwrap._api.vec_env.adapter import StatefulVecEnvWrapper
from fastwrap._api.vec_env.base import VecEnv, VecEnvWrapper, map_terminals
from fastwrap._api.vec_env.envs import DummyVecEnv, SubprocVecEnv
from fastwrap._api.vec_env.normalize import VecNormalize
from fastwrap._api.vector.base import SAME_STEP, AnyVectorEnv, VectorAdapter
from fastwrap._pipelines import torch_envs
from fastwrap._pipelines.sources import resolve
from fastwrap._transforms.base import Masks, Transform
from fastwrap._transforms.stack import stacked_space
from fastwrap._utils.checks import env_count, fraction, number, require
from fastwrap._utils.keys import Entries, Keys
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import is_array, shape_of
from fastwrap._utils.tensors import to_numpy
from fastwrap._utils.types import (
    Array,
    Info,
    Reset,
    Space,
    StrPath,
    VecEnvLike,
    VecStep,
    VectorStep,
)

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["TensorEnv", "VecPyTorch", "VecPyTorchFrameStack", "make_vec_envs"]


class _Tensors(Transform):
    """Turns arrays into tensors. On the CPU they share memory where they can, unless ``copy``."""

    def __init__(self, space: Space, device: torch.device, copy: bool) -> None:
        self._device, self._copy, self.is_cpu = device, copy, device.type == "cpu"
        self.fit(space)

    def fit(self, space: Space) -> None:
        self.entries = Entries(space, default=is_array)
        self.space = self.entries.space_with(self.entries.plan(_with_float32))

    def observe(self, observations: Any) -> Any:
        if self.entries.tree.is_leaf:
            return self.convert(observations)
        return self.entries.map(self.convert, observations)

    def convert(self, values: Any) -> torch.Tensor:
        """Floats become float32."""
        array = np.asarray(values)
        if array.dtype.char in "deg":
            array = array.astype(np.float32)
        elif self._copy or not (array.flags.carray or _can_be_shared(array)):
            array = array.copy()
        tensor = torch.from_numpy(array)
        if self.is_cpu:
            return tensor
        if self._device.type != "cuda":
            return tensor.to(self._device)
        # Each call pins a block of its own, which torch reuses only after the transfer has ended.
        return tensor.pin_memory().to(self._device, non_blocking=True)


def _can_be_shared(array: Array) -> bool:
    """torch has no read-only tensors, and no negative strides."""
    return array.flags.behaved and min(array.strides) >= 0


def _with_float32(space: Space) -> Space:
    if not isinstance(space, spaces.Box) or space.low.dtype.kind != "f":
        return space
    with np.errstate(over="ignore"):  # A bound beyond float32's range becomes infinite.
        return spaces.Box(space.low.astype(np.float32), space.high.astype(np.float32))


class TensorEnv(VectorAdapter):
    """Gives a vector env's results as tensors on a device, and takes its actions as tensors.

    Rewards and float observations are float32, flags are bool, and other entries keep their dtype,
    so images stay uint8. Entries that are no arrays, such as Text, stay as they are.

    In same-step mode every step has ``infos["final_obs"]``, which nests as the observations do and
    holds, for every env, the observation that its action led to. The other infos stay in NumPy.

    Parameters
    ----------
    env : VectorEnv
        The batch to wrap, which may be fastwrap's or another library's, and have a ``batch_size``.
    device : torch.device or str
        Where the tensors are put. To CUDA they are copied through pinned memory, without blocking.

    Examples
    --------
    >>> import fastwrap.vector
    >>> with TensorEnv(fastwrap.vector.make("CartPole-v1", 2, pipeline="raw"), "cpu") as env:
    ...     _ = env.reset(seed=0)
    ...     env.step(torch.tensor([0, 1]))[1]
    tensor([1., 1.])
    """

    _transform: _Tensors

    def __init__(self, env: AnyVectorEnv, device: "torch.device | str" = "cpu") -> None:
        self.device = torch.device(device)
        # With copy=False, a vector env writes each step into the same arrays.
        reuses_arrays = getattr(getattr(env, "unwrapped", None), "copy", True) is False
        super().__init__(env, partial(_Tensors, device=self.device, copy=reuses_arrays))

    def reset(self, *, seed: Any = None, options: Info | None = None) -> Reset:
        if options and "reset_mask" in options:
            options = {**options, "reset_mask": to_numpy(options["reset_mask"])}
        return super().reset(seed=seed, options=options)

    def step(self, actions: Any, env_id: Any = None) -> Any:
        return super().step(to_numpy(actions), env_id if env_id is None else to_numpy(env_id))

    def send(self, actions: Any, env_id: Any = None) -> None:
        super().send(to_numpy(actions), to_numpy(env_id))

    def _after_step(self, step: VectorStep, masks: Masks) -> Any:
        observations, rewards, terminated, truncated, infos = step
        transform, convert = self._transform, self._transform.convert
        tensors = transform.observe(observations)
        if self.autoreset_mode is SAME_STEP:
            if masks.restarted or transform.is_cpu:
                dense = dense_final_obs(self._tree, observations, infos, masks.restarted)
                finals = transform.observe(dense)
            else:  # They need not cross to the device twice.
                finals = transform.entries.map(torch.clone, tensors)
            infos = {**infos, "final_obs": finals, "_final_obs": masks.dones.copy()}
        return (
            tensors,
            convert(np.asarray(rewards, np.float32)),
            convert(terminated),
            convert(truncated),
            infos,
        )


class VecPyTorch(VecEnvWrapper):
    """Takes actions as tensors, and gives observations and rewards as float32 tensors.

    Rewards have the shape (N, 1), and Discrete actions may. Terminal observations are tensors too.
    Entries of a Dict that are no arrays, such as Text, stay as they are.
    Data crosses to the device in its own dtype, so frames go as uint8.

    Parameters
    ----------
    venv : VecEnv
        The batch to wrap, which may be fastwrap's or another library's.
    device : torch.device or str
        Where the tensors are put.
    """

    _saving = Saving(unsaved=("_arrays",))

    def __init__(self, venv: VecEnvLike, device: "torch.device | str") -> None:
        super().__init__(venv)
        self.device = torch.device(device)
        self._arrays = _Tensors(self.observation_space, self.device, copy=True)

    def reset(self) -> Any:
        return self._tensors(self.venv.reset())

    def step_async(self, actions: Any) -> None:
        actions = to_numpy(actions)
        if isinstance(self.action_space, spaces.Discrete):
            actions = np.reshape(actions, -1)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        infos = map_terminals(infos, dones, lambda _, final: self._tensors(final))
        return self._tensors(observations), self._tensor(rewards)[:, None], dones, infos

    def _tensors(self, observations: Any) -> Any:
        return self._arrays.entries.map(self._tensor, observations)

    _observe_again = _tensors

    def _tensor(self, values: Any) -> torch.Tensor:
        return self._arrays.convert(values).float()


class VecPyTorchFrameStack(StatefulVecEnvWrapper):
    """Joins the last few observations on the axis after the batch's, padded with zeros.

    The stack stays on the device, so only one frame a step crosses to it.

    Parameters
    ----------
    venv : VecPyTorch
        The batch to wrap.
    nstack : int
        How many observations.
    device : torch.device or str, optional
        Where the stack is kept. By default, on that of ``venv``.
    keys : list, optional
        For Dict observations, the names or paths of the entries to stack. By default, all.
    """

    _saving = Saving(unsaved=("_entries",))

    def __init__(
        self,
        venv: VecEnvLike,
        nstack: int,
        device: "torch.device | str | None" = None,
        *,
        keys: Keys = None,
    ) -> None:
        super().__init__(venv)
        self.nstack = frame_count("nstack", nstack)
        entries = self._entries = Entries(self.observation_space, keys)
        stacks = entries.plan(partial(stacked_space, depth=nstack, axis="first"))
        self.observation_space = entries.space_with(stacks)
        place = device or getattr(venv, "device", "cpu")
        zeros = [torch.zeros((self.num_envs, *shape_of(each)), device=place) for each in stacks]
        nothing = entries.tree.build([None] * len(entries.tree.leaves))
        self.stacked_obs: Any = entries.put(nothing, zeros)

    def _after_reset(self, observations: Any) -> Any:
        self.stacked_obs = self._entries.map(torch.zeros_like, self.stacked_obs)
        return self._push(observations)

    def _after_step(
        self, observations: Any, rewards: Array, dones: Array, infos: list[Info]
    ) -> VecStep:
        infos = map_terminals(infos, dones, self._after)
        for stack in self._entries.take(self.stacked_obs):
            stack[_core.rows_where(dones)] = 0
        return self._push(observations), rewards, dones, infos

    def _after(self, row: int, final: Any) -> Any:
        stacks = [stack[row] for stack in self._entries.take(self.stacked_obs)]
        return self._entries.put(final, self._shifted(stacks, final, 0))

    def _push(self, observations: Any) -> Any:
        stacks = self._shifted(self._entries.take(self.stacked_obs), observations, 1)
        self.stacked_obs = self._entries.put(self.stacked_obs, stacks)
        return self._observe_again(observations)

    def _observe_again(self, observations: Any) -> Any:
        stacks = self._entries.take(self.stacked_obs)
        return self._entries.put(observations, [stack.clone() for stack in stacks])

    def _shifted(self, stacks: list[torch.Tensor], new: Any, axis: int) -> list[torch.Tensor]:
        """Each stack without its oldest frame, and with its part of ``new``."""
        shifted = []
        for stack, part in zip(stacks, self._entries.take(new), strict=True):
            frame = torch.as_tensor(part).to(stack.device).float()
            _, kept = stack.tensor_split([frame.shape[axis]], axis)
            shifted.append(torch.cat([kept, frame], axis))
        return shifted


def make_vec_envs(
    env_name: str,
    seed: int,
    num_processes: int,
    gamma: float | None,
    log_dir: StrPath | None,
    device: "torch.device | str",
    allow_early_resets: bool,
    num_frame_stack: int | None = None,
    *,
    grayscale: bool = False,
    skip_frame: int = 4,
    scale: float = 0.01,
) -> VecEnv:
    """Make monitored envs that give float32 tensors.

    Atari gets the DeepMind wrappers. Other images of shape (H, W, 1) or (H, W, 3) get SkipWrapper,
    PreprocessImage and scaled rewards, and go channels first. Any other observation with three axes
    is taken to be channels first already. Observations with one axis are normalised.

    Parameters
    ----------
    env_name : str or callable
        An id, or a function that makes one env.
    seed : int
        Env ``i`` gets ``seed + i``.
    num_processes : int
        How many envs. If there are several, each has its own process.
    gamma : float or None
        The discount for normalising rewards along with observations. None leaves rewards alone.
    log_dir : str, path or None
        A folder for monitor logs.
    device : torch.device or str
        Where the tensors are put.
    allow_early_resets : bool
        Whether an env may be reset before its episode is over.
    num_frame_stack : int, optional
        How many observations to stack. By default 4 for images, and otherwise none.
    grayscale, skip_frame, scale
        For images other than Atari's: whether they are made gray, SkipWrapper's ``repeat_count``,
        and the factor for rewards.

    Returns
    -------
    VecEnv
        A VecPyTorch, or a VecPyTorchFrameStack over one.
    """
    num_processes = env_count("num_processes", num_processes)
    frame_count("num_frame_stack", num_frame_stack or 0, 0)
    frame_count("skip_frame", skip_frame, 0)
    number("scale", scale)
    if gamma is not None:
        fraction("gamma", gamma)
    folder = None if log_dir is None else os.path.abspath(log_dir)
    factory = partial(
        torch_envs.make_env,
        resolve(env_name),
        folder,
        allow_early_resets,
        grayscale,
        skip_frame,
        scale,
    )
    env_fns = [partial(factory, rank) for rank in range(num_processes)]
    venv: VecEnv = SubprocVecEnv(env_fns, "fresh") if num_processes > 1 else DummyVecEnv(env_fns)
    venv.seed(seed)
    rank = len(venv.observation_space.shape or ())
    if rank == 1:
        venv = VecNormalize(
            venv, norm_reward=gamma is not None, gamma=0.99 if gamma is None else gamma
        )
    venv = VecPyTorch(venv, device)
    depth = num_frame_stack or (4 if rank == 3 else None)
    return venv if depth is None else VecPyTorchFrameStack(venv, depth, device)

"""VecEnvs that give and take torch tensors. Every tensor returned is new."""

import os
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

from fastwrap import _core
from fastwrap._checks import env_count, fraction, number, require
from fastwrap._pipelines import torch_envs
from fastwrap._pipelines.sources import resolve
from fastwrap._spaces import Tree, shape_of
from fastwrap._transforms.stack import stacked_space
from fastwrap._types import Array, Info, StrPath, VecEnvLike, VecStep
from fastwrap._vec_env.base import VecEnv, VecEnvWrapper, map_terminals
from fastwrap._vec_env.envs import DummyVecEnv, SubprocVecEnv
from fastwrap._vec_env.normalize import VecNormalize
from fastwrap._vec_env.stateful import StatefulVecEnvWrapper
from fastwrap._wrappers.base import frame_count

if TYPE_CHECKING:
    import torch
else:
    torch = require("torch", "torch")

__all__ = ["VecPyTorch", "VecPyTorchFrameStack", "make_vec_envs"]


class VecPyTorch(VecEnvWrapper):
    """Observations, terminal ones too, and rewards of shape (N, 1) as float32 on ``device``.

    Data crosses to the device in its own dtype, so frames go as uint8. Discrete actions may have
    the shape (N, 1).
    """

    def __init__(self, venv: VecEnvLike, device: "torch.device | str") -> None:
        super().__init__(venv)
        self.device = torch.device(device)
        self._tree = Tree(self.observation_space)

    def reset(self) -> Any:
        return self._tensors(self.venv.reset())

    def step_async(self, actions: Any) -> None:
        if isinstance(actions, torch.Tensor):
            actions = actions.detach().cpu().numpy()
        if isinstance(self.action_space, spaces.Discrete):
            actions = np.reshape(actions, -1)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        observations, rewards, dones, infos = self.venv.step_wait()
        infos = map_terminals(infos, dones, lambda _, final: self._tensors(final))
        return self._tensors(observations), self._tensor(rewards)[:, None], dones, infos

    def _tensors(self, observations: Any) -> Any:
        return self._tree.build([self._tensor(part) for part in self._tree.flatten(observations)])

    def _tensor(self, array: Any) -> torch.Tensor:
        array = np.array(array, np.float32 if array.dtype == np.float64 else None)
        return torch.from_numpy(array).to(self.device).float()


class VecPyTorchFrameStack(StatefulVecEnvWrapper):
    """Joins the last ``nstack`` observations on the axis after the batch's, padded with zeros.

    It goes over VecPyTorch. The stack stays on the device, so one frame a step crosses to it.
    """

    def __init__(
        self, venv: VecEnvLike, nstack: int, device: "torch.device | str | None" = None
    ) -> None:
        super().__init__(venv)
        self.nstack = frame_count("nstack", nstack)
        self._width = shape_of(self.observation_space)[0]
        self.observation_space = stacked_space(self.observation_space, nstack, "first")
        shape = (self.num_envs, *shape_of(self.observation_space))
        self.stacked_obs = torch.zeros(shape, device=device or getattr(venv, "device", "cpu"))

    def _after_reset(self, observations: Any) -> torch.Tensor:
        self.stacked_obs = torch.zeros_like(self.stacked_obs)
        return self._push(observations)

    def _after_step(
        self, observations: Any, rewards: Array, dones: Array, infos: list[Info]
    ) -> VecStep:
        infos = map_terminals(infos, dones, self._after)
        self.stacked_obs[_core.rows_where(dones)] = 0
        return self._push(observations), rewards, dones, infos

    def _after(self, row: int, frame: Any) -> torch.Tensor:
        kept = self.stacked_obs[row, self._width :]
        return torch.cat([kept, torch.as_tensor(frame).to(kept.device).float()])

    def _push(self, frames: Any) -> torch.Tensor:
        kept = self.stacked_obs[:, self._width :]
        self.stacked_obs = torch.cat([kept, torch.as_tensor(frames).to(kept.device).float()], dim=1)
        return self.stacked_obs.clone()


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
    """``num_processes`` monitored envs that give float tensors on ``device``.

    Atari gets the DeepMind wrappers. Other images of shape (H, W, 1) or (H, W, 3) get
    ``SkipWrapper(skip_frame)``, PreprocessImage and a reward ``scale``, and go channels first. Any
    other observation with three axes is taken to be channels first already. All of these stack 4
    by default. 1-D observations are normalised, and so are their rewards unless ``gamma`` is None.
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

"""``fastwrap run``."""

import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
from tqdm import tqdm

import fastwrap
from fastwrap import _core
from fastwrap._api.vec_env.base import VecEnv
from fastwrap._cli.timing import random_actions
from fastwrap._logs.video import FORMATS, VideoFile, as_picture, ffmpeg_path, tile_images
from fastwrap._pipelines.sources import resolve
from fastwrap._transforms.chains.scores import is_record
from fastwrap._utils.checks import one_of, require
from fastwrap._utils.spaces import Tree
from fastwrap._utils.types import Array

#: Steps a batch with random actions, and gives the returns of the episodes that ended.
_Step = Callable[[], list[float]]


def run(
    env_id: str,
    num_envs: int,
    steps: int,
    seed: int | None,
    workers: int | str,
    video: str | None,
    preview: str | None,
    batch_size: int | None,
    **options: Any,
) -> None:
    """``options`` are those of ``make``."""
    if batch_size and (video or preview):
        raise ValueError("--video and --preview show every env, so they rule out --batch-size")
    _check_outputs(video, preview)
    size = batch_size or num_envs
    returns: list[float] = []
    batches = -(-steps // size)
    options |= {"seed": seed, "n_workers": workers}
    if video or preview:
        options["env_kwargs"] = resolve(env_id).render_kwargs() | (options.get("env_kwargs") or {})
    with ExitStack() as stack:
        if batch_size:
            env = fastwrap.vector.make(env_id, num_envs, batch_size=batch_size, **options)
            step = _in_parts(stack.enter_context(closing(env)), batch_size)
        else:
            venv = stack.enter_context(fastwrap.make(env_id, num_envs, **options))
            step = _in_lock_step(venv, seed, video, preview, stack)
        # With disable=None there is no bar unless standard error is a terminal.
        bar = stack.enter_context(tqdm(total=batches * size, unit="step", disable=None))
        began = time.perf_counter()
        for _ in range(batches):
            returns += step()
            bar.update(size)
        seconds = time.perf_counter() - began
    print(f"steps:            {batches * size}")
    print(f"steps per second: {batches * size / seconds:.0f}")
    print(f"episodes:         {len(returns)}")
    print(f"mean return:      {f'{np.mean(returns):.2f}' if returns else 'none yet'}")
    print(f"backend:          {fastwrap.kernels.backend()}")


def _in_parts(env: Any, size: int) -> _Step:
    print(env, flush=True)
    actions = env.action_space.sample
    env.async_reset()
    first_batches = [env.recv()[4]["env_id"] for _ in range(env.num_envs // size)]
    for ids in first_batches[:-1]:  # The start of the envs is not part of the time.
        env.send(actions(), ids)

    def step() -> list[float]:
        infos = env.step(actions())[4]
        records = infos.get("episode")
        return list(records["r"][infos["_episode"]]) if is_record(records) else []

    return step


def _in_lock_step(
    venv: VecEnv, seed: int | None, video: str | None, preview: str | None, stack: ExitStack
) -> _Step:
    print(venv, flush=True)
    observations, actions = venv.reset(), random_actions(venv.action_space, venv.num_envs, seed)
    if preview:
        _rendered(venv, observations)  # Early, so that an env that cannot render fails at once.
        stack.push(lambda error, *_: None if error else _draw_preview(venv, observations, preview))
    if video:
        frame = tile_images(_rendered(venv, observations))
        film = VideoFile(video, frame.shape, venv.metadata.get("render_fps") or 30)
        stack.callback(film.close)
        film.write(frame)

    def step() -> list[float]:
        nonlocal observations
        observations, _, dones, infos = venv.step(actions())
        if video:
            film.write(tile_images(_rendered(venv, observations)))
        ended = (infos[row] for row in _core.rows_where(dones))
        return [info["episode"]["r"] for info in ended if is_record(info.get("episode"))]

    return step


def _check_outputs(video: str | None, preview: str | None) -> None:
    if video:
        one_of("the ending of --video", video.rpartition(".")[2], *FORMATS)
        ffmpeg_path()
    if preview:
        require("matplotlib", "plot").use("Agg")
    for path in filter(None, (video, preview)):
        os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)


def _rendered(venv: VecEnv, observations: Any) -> list[Array]:
    """Each env's frame. For a simulator that does not render, its image observation."""
    if venv.render_mode == "rgb_array" and "rgb_array" in venv.metadata.get("render_modes", ()):
        return [np.asarray(frame) for frame in venv.get_images()]
    if np.ndim(observations) < 3:
        raise ValueError(
            "this env neither renders nor observes images, so there is nothing to show"
        )
    return [as_picture(observation) for observation in observations]


def _draw_preview(venv: VecEnv, observations: Any, path: str) -> None:
    raw = _rendered(venv, observations)[0]
    seen = max(Tree(venv.observation_space).flatten(observations), key=np.size)[0]
    picture = as_picture(seen) if np.ndim(seen) > 1 else None
    widths = [
        raw.shape[1] / raw.shape[0],
        2 if picture is None else picture.shape[1] / len(picture),
    ]
    figure, (left, right) = require("matplotlib.pyplot", "plot").subplots(
        1, 2, figsize=(3 * sum(widths) + 1, 3.9), width_ratios=widths, layout="constrained"
    )
    left.imshow(raw, interpolation="nearest")
    left.set(title=f"raw frame {raw.shape}", xticks=[], yticks=[])
    right.set_title(f"the agent gets {seen.dtype} {seen.shape}")
    if picture is None:
        right.bar(range(seen.size), np.ravel(seen))
    else:
        right.imshow(picture, interpolation="nearest")
        right.set(xticks=[], yticks=[], xlabel="oldest frame first")
    figure.savefig(path, dpi=110)

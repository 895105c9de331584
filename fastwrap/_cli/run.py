"""``fastwrap run``."""

import os
import time
from contextlib import ExitStack
from typing import Any

import numpy as np
from tqdm import tqdm

import fastwrap
from fastwrap import _core
from fastwrap._checks import one_of, require
from fastwrap._cli.timing import random_actions
from fastwrap._logs.video import FORMATS, VideoFile, as_picture, ffmpeg_path, tile_images
from fastwrap._spaces import Tree
from fastwrap._types import Array
from fastwrap._vec_env.base import VecEnv


def run(
    env_id: str,
    num_envs: int,
    steps: int,
    seed: int | None,
    log_dir: str | None,
    workers: int | None,
    pipeline: str,
    video: str | None,
    preview: str | None,
) -> None:
    _check_outputs(video, preview)
    returns, batches = [], -(-steps // num_envs)
    with ExitStack() as stack:
        n_workers: Any = "auto" if workers is None else workers
        venv = fastwrap.make(
            env_id, num_envs, seed=seed, log_dir=log_dir, n_workers=n_workers, pipeline=pipeline
        )
        print(stack.enter_context(venv), flush=True)
        observations, actions = venv.reset(), random_actions(venv.action_space, num_envs, seed)
        if preview:  # Early, so that an env that cannot render fails before the run.
            _rendered(venv, observations)
        if video:
            frame = tile_images(_rendered(venv, observations))
            film = VideoFile(video, frame.shape, venv.metadata.get("render_fps") or 30)
            stack.callback(film.close)
            film.write(frame)
        # With disable=None there is no bar unless standard error is a terminal.
        bar = stack.enter_context(tqdm(total=batches * num_envs, unit="step", disable=None))
        began = time.perf_counter()
        for _ in range(batches):
            observations, _, dones, infos = venv.step(actions())
            ended = (infos[row] for row in _core.rows_where(dones))
            returns += [info["episode"]["r"] for info in ended if "episode" in info]
            if video:
                film.write(tile_images(_rendered(venv, observations)))
            bar.update(num_envs)
        seconds = time.perf_counter() - began
        if preview:
            _draw_preview(venv, observations, preview)
    print(f"steps:            {batches * num_envs}")
    print(f"steps per second: {batches * num_envs / seconds:.0f}")
    print(f"episodes:         {len(returns)}")
    print(f"mean return:      {f'{np.mean(returns):.2f}' if returns else 'none yet'}")
    print(f"backend:          {fastwrap.kernels.backend()}")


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

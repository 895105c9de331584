"""Choosing how to spread envs over processes."""

import faulthandler
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym

from fastwrap._engine import failure
from fastwrap._engine.engine import Engine
from fastwrap._engine.layout import Layout
from fastwrap._engine.messages import Convention
from fastwrap._engine.sharing import warn_of_shared_context
from fastwrap._engine.system import usable_cores
from fastwrap._pipelines import probe
from fastwrap._pipelines.captures import Captures, captures_of
from fastwrap._simulators.source import Needs
from fastwrap._utils.errors import WorkerError
from fastwrap._utils.types import EnvFactory

# A share with less work than this, in seconds, costs more to hand over than it saves.
_SMALLEST_SHARE = 1e-4
# What a probe gets besides the timeout, which is for a step and not for making an env.
_MAKING_SECONDS = 10.0


def plan_layout(
    needs: Needs | None,
    probes: Sequence[EnvFactory],
    num_envs: int,
    asked: Layout,
    *,
    is_trusted: bool = False,
) -> Layout:
    """``asked``, with "auto" decided.

    ``needs`` is what the recipe expects. ``probes`` make extra envs, one for each kind, and there
    are none if nothing is to be learnt. ``is_trusted`` says that these neither crash nor hang.
    """
    if asked.n_workers != "auto":
        return asked
    if asked.spares or (needs and needs.own_process):  # A spare's reset must hold up no other env.
        return replace(asked, n_workers=None)
    found, cores = Needs(0), sum(asked.cluster.cores) if asked.cluster else usable_cores()
    if probes and num_envs > (cores if asked.needs_workers else 1):
        captures = captures_of(probes)
        probes = probes if captures.can_be_sent else probes[:1]
        if not asked.forbids_local_envs or (is_trusted and asked.worker_env is None):
            found = _try_out(probes, captures)
        elif captures.can_be_sent:
            found = _try_out_in_a_worker(probes, asked)
        if found.draws and not captures.can_be_sent:
            warn_of_shared_context()
            return asked if asked.needs_workers else replace(asked, n_workers=0)
    if found.own_process:
        return replace(asked, n_workers=None)
    needs = needs or found
    if asked.needs_workers or needs.starts_programs:
        return asked
    if asked.cluster:
        return replace(asked, caller_steps=True)
    shares = min(cores, num_envs, int(num_envs * needs.step_seconds / _SMALLEST_SHARE))
    return replace(asked, n_workers=max(shares - 1, 0), caller_steps=shares > 1)


def _try_out(probes: Sequence[EnvFactory], captures: Captures) -> Needs:
    try:
        return probe.try_out(probes, captures)
    except Exception as error:
        raise failure.wrap(error, 0) from error


def _try_out_in_a_worker(probes: Sequence[EnvFactory], asked: Layout) -> Needs:
    far = asked.cluster if asked.is_all_remote else False
    layout = Layout(1, start_method=asked.start_method, worker_env=asked.worker_env, cluster=far)
    report = partial(_Report, probes, asked.timeout)
    # A failure will recur in the batch, where a restart may deal with it.
    with suppress(WorkerError), closing(Engine([report], layout, Convention("SameStep", ()))) as it:
        needs: Needs = it.descriptions[0].metadata["needs"]
        return needs
    return Needs(0)


class _Report(gym.Env[Any, Any]):
    """An env in name only, whose metadata brings back what a worker found."""

    def __init__(self, probes: Sequence[EnvFactory], timeout: float | None) -> None:
        self.observation_space = self.action_space = gym.spaces.Discrete(1)
        with Path(os.devnull).open("w") as nowhere:
            if timeout:  # This ends the worker even if an env hangs in compiled code.
                faulthandler.dump_traceback_later(
                    min(timeout + _MAKING_SECONDS, 3600), exit=True, file=nowhere
                )
            try:
                self.metadata = {"needs": probe.try_out(probes, Captures([], can_be_pickled=True))}
            finally:
                if timeout:
                    faulthandler.cancel_dump_traceback_later()

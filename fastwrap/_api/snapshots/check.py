"""Proving for one env that a snapshot restores it exactly, and that it can share a process."""

import itertools
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from fastwrap._api.snapshots.api import restore, snapshot
from fastwrap._api.snapshots.playing import Notes, Player, first_difference
from fastwrap._engine.workers import program, settings
from fastwrap._utils.checks import whole_number

# The step of the snapshot in mid-episode, and how many steps follow the second episode's end.
_EARLY, _TAIL = 5, 20
_CHILD = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from fastwrap._api.snapshots.check import serve; serve(sys.argv[1])"
)


@dataclass(frozen=True)
class Report:
    """What ``check`` found. It is true if there was no difference, and prints as a sentence."""

    #: The first one, in words, or None.
    difference: str | None
    #: How many steps were played, and on how many of them an episode ended.
    steps: int
    endings: int

    def __bool__(self) -> bool:
        return self.difference is None

    def __str__(self) -> str:
        if self.difference is not None:
            return f"not exact: {self.difference}"
        if not self.endings:
            return f"exact over {self.steps} steps, but no episode ended, so no reset was compared"
        return f"exact over {self.steps} steps, across {self.endings} episode end(s)"


class _Job(NamedTuple):
    #: By the number of steps before it.
    snapshots: dict[int, bytes]
    actions: list[Any]
    notes: list[Notes]


def check(make_env: Callable[[], Any], *, steps: int = 3000, seed: int = 0) -> Report:
    """Test whether snapshots of an env are exact, and find the first difference if they are not.

    It plays random actions past the end of two episodes. It takes a snapshot after the reset, in
    mid-episode, and where the first episode ends. A new process restores each into a new env, and
    compares every later observation, reward, flag and info, bit for bit.

    Parameters
    ----------
    make_env : callable
        Builds the env or the batch, as your training script does. It is sent by cloudpickle.
    steps : int
        The most steps to play, if the episodes do not end sooner.
    seed : int
        For the first reset, and for the actions.

    Returns
    -------
    Report
        It is true if all was exact, and prints as a sentence. It has ``difference``, which is text
        or None, ``steps`` and ``endings``.

    Raises
    ------
    ValueError
        If ``snapshot`` refuses the env.
    RuntimeError
        If the new process fails to build the env.
    """
    if not callable(make_env):
        raise TypeError(f"expected a function that builds the env; got {make_env!r}")
    steps, seed = whole_number("steps", steps), whole_number("seed", seed, 0)
    factory, packed = cloudpickle.dumps(make_env), program.pack()  # Before a run changes either.
    with closing(make_env()) as env:
        job, endings = _play(Player(env), steps, seed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "job")
        path.write_bytes(pickle.dumps((factory, packed, job)))
        command = [sys.executable, "-c", _CHILD, str(path), *sys.path]
        child = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if child.returncode:
            last = child.stderr.strip().rpartition("\n")[2] or f"status {child.returncode}"
            raise RuntimeError(f"the new process failed: {last}\n\n{child.stderr}")
        return Report(pickle.loads(path.read_bytes()), len(job.actions), endings)


def _play(player: Player, most: int, seed: int) -> tuple[_Job, int]:
    player.start(seed)
    job, ends = _Job({0: snapshot(player.env)}, [], []), list[int]()
    for count, action in enumerate(itertools.islice(player.random_actions(seed), most), 1):
        job.actions.append(pickle.dumps(action))  # The env may write to it.
        notes, has_ended = player.step(action)
        job.notes.append(notes)
        ends += [count] * has_ended
        if count == _EARLY or ends == [count]:
            job.snapshots[count] = snapshot(player.env)
        if len(ends) > 1 and count >= ends[1] + _TAIL:
            break
    return job, len(ends)


def check_packing(make_batch: Callable[..., Any], steps: int, seed: int) -> str:
    """Compare envs in one worker with a process for each, and say in words what was found.

    Raises ValueError if they disturb each other. ``make_batch`` takes ``n_workers``.
    """
    apart, _ = _play_batch(make_batch(n_workers=None), steps, seed)
    packed, written = _play_batch(make_batch(n_workers=1), steps, seed)
    for count, pair in enumerate(zip(apart, packed, strict=False), 1):
        if differs := first_difference(*pair):
            if _play_batch(make_batch(n_workers=None), steps, seed)[0] != apart:
                return "gives other results on each run with one seed, so no layouts were compared"
            raise ValueError(
                f"envs that share a worker disturb each other: at step {count}, {differs}. They "
                f"write to {', '.join(written) or 'something that a process has only once'}. Keep "
                "that in the env's own attributes, or give each env a process, with n_workers=None"
            )
    return "gives the same results in a shared worker as in a process of its own"


def _play_batch(venv: Any, most: int, seed: int) -> tuple[list[Notes], list[str]]:
    """The results, and the settings in env 0's process that are no longer the script's."""
    with closing(venv):
        player, notes, ends = Player(venv), [], 0
        player.start(seed)
        for action in itertools.islice(player.random_actions(seed), most):
            results, has_ended = player.step(action)
            notes.append(results)
            if (ends := ends + has_ended) > venv.num_envs and len(notes) > _TAIL:
                break
        (theirs,) = venv.unwrapped._schedule.call("settings", [0])
    ours = settings.own_settings()
    return notes, [name for name, value in theirs.items() if ours.get(name, value) != value]


def serve(path: str) -> None:
    """The new process's side. Its answer replaces the job."""
    factory, packed, job = pickle.loads(Path(path).read_bytes())
    program.Program(packed).install()
    make_env = pickle.loads(factory)
    # The latest goes first, as the others would bring any global state to where it stood then.
    each = (_compare(make_env(), job, count) for count in reversed(job.snapshots))
    Path(path).write_bytes(pickle.dumps(next(filter(None, each), None)))


def _compare(env: Any, job: _Job, start: int) -> str | None:
    with closing(env):
        try:
            restore(env, job.snapshots[start])
        except ValueError as error:
            return f"at step {start}, {error}"
        player = Player(env)
        for index in range(start, len(job.actions)):
            try:
                notes, _ = player.step(pickle.loads(job.actions[index]))
                differs = first_difference(job.notes[index], notes)
            except Exception as error:
                differs = f"the env raised {error!r}"
            if differs:
                return f"restored after step {start}, at step {index + 1} {differs}"
    return None

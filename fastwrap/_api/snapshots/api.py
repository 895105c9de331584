"""Saving a pipeline of any API, and going on from there."""

from typing import Any

from fastwrap._api.snapshots.observations import current_observations
from fastwrap._checkpoint.snapshots import packing
from fastwrap._checkpoint.snapshots.classes import form_of
from fastwrap._checkpoint.snapshots.tables import MAX_EXPANSION
from fastwrap._utils.saving import InexactError


def snapshot(env: Any, *, observations: Any = None) -> bytes:
    """The whole state of an env or a batch, with its wrappers. Taking it changes nothing.

    Parameters
    ----------
    env : gymnasium.Env, VecEnv, VectorEnv or a PettingZoo env
        The outermost layer. Atari, LunarLander, CarRacing and ViZDoom must have been made with
        ``snapshots=True``, or be under RecordForSnapshots.
    observations : optional
        The latest observations, for ``restore`` to return. They are needed only where it cannot
        work them out, such as under a batch wrapper of your own.

    Returns
    -------
    bytes
        What ``restore`` takes, in this process or another.

    Raises
    ------
    ValueError
        If a step is under way, or if some layer or attribute cannot be saved exactly.

    Examples
    --------
    >>> import fastwrap
    >>> venv = fastwrap.make("CartPole-v1", 2, seed=0)
    >>> observations = venv.reset()
    >>> data = snapshot(venv)
    >>> other = fastwrap.make("CartPole-v1", 2, seed=1)
    >>> bool((restore(other, data) == observations).all())
    True
    """
    try:
        return packing.dumps(_root(env, observations))
    except InexactError as error:
        raise ValueError(f"cannot take a snapshot: {error}") from None


def restore(
    env: Any, data: bytes, *, trust: bool = False, max_expansion: int = MAX_EXPANSION
) -> Any:
    """Give a pipeline the state in a snapshot, so that it goes on bit for bit as that one did.

    It runs no code from the snapshot, and never writes to data that you gave the pipeline.

    Parameters
    ----------
    env : gymnasium.Env, VecEnv, VectorEnv or a PettingZoo env
        A pipeline that the same code has built. Its seed and its workers may differ, and it need
        not have been reset. Logs that it has opened with ``resume=True`` go back to the snapshot.
    data : bytes
        What ``snapshot`` gave.
    trust : bool
        Whether to open a snapshot that names other types and functions than the known ones and the
        pipeline's own. It can then run code, as a pickle can.
    max_expansion : int
        How many bytes larger than it is stored the snapshot may get, in each process.

    Returns
    -------
    observations
        Those of the latest step or reset. They are None if ``snapshot`` was not given them and the
        pipeline does not tell: a single env that is not under RecordForSnapshots, or a batch under
        a wrapper that fastwrap does not know.

    Raises
    ------
    ValueError
        If ``data`` is damaged, is of another pipeline, or needs ``trust``. Nothing changes then.
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise TypeError(f"expected the bytes that snapshot gave; got {type(data).__name__}")
    root = _root(env, None)
    try:
        packing.restore(root, bytes(data), packing.Limits.checked(trust, max_expansion))
    except InexactError as error:
        raise ValueError(f"cannot restore the snapshot: {error}") from None
    return current_observations(env) if root["observations"] is None else root["observations"]


def _root(env: Any, observations: Any) -> dict[str, Any]:
    if not form_of(type(env)).is_layer:
        raise TypeError(f"expected an env or a batch of envs; got {type(env).__name__}")
    return {"env": env, "observations": observations}

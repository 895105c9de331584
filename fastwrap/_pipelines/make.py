"""One call from an env's id to its usual pipeline, for either API."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from gymnasium.vector import AutoresetMode

from fastwrap._api.vec_env.base import VecEnv
from fastwrap._api.vector.base import VectorAdapter
from fastwrap._engine.layout import CLOSE_TIMEOUT, WorkerCount, WorkerEnv
from fastwrap._engine.machines import ClusterOption
from fastwrap._pipelines import catalog
from fastwrap._pipelines.assembler import assemble
from fastwrap._pipelines.recipes import RecipeOptions
from fastwrap._pipelines.sources import EnvId
from fastwrap._pipelines.vec_env_api import VEC_ENV
from fastwrap._pipelines.vector_api import VECTOR
from fastwrap._utils.types import Env, StrPath

if TYPE_CHECKING:
    from typing_extensions import Unpack

    # The outermost layer depends on the options. These say what any of them has. The spaces are
    # Any, as only the caller knows whether ``action_space.n`` exists.

    class MadeVecEnv(VecEnv):
        observation_space: Any
        action_space: Any

        def __getattr__(self, name: str) -> Any:
            """A wrapper passes on the attributes of the layers inside it."""

    class MadeVectorEnv(VectorAdapter):
        observation_space: Any
        action_space: Any
        single_observation_space: Any
        single_action_space: Any
        unwrapped: Any


def make(
    env_id: EnvId | Sequence[EnvId],
    num_envs: int | None = None,
    *,
    seed: int | None = None,
    log_dir: StrPath | None = None,
    video: StrPath | None = None,
    tensorboard: StrPath | None = None,
    resume: bool = False,
    info_keywords: Sequence[str] = (),
    statistics: StrPath | dict[str, Any] | None = None,
    training: bool = True,
    n_workers: WorkerCount = "auto",
    pipeline: str = "auto",
    env_kwargs: dict[str, Any] | Sequence[dict[str, Any]] | None = None,
    wrapper: Callable[[Env], Env] | None = None,
    outer_wrapper: Callable[[Env], Env] | None = None,
    timeout: float | None = None,
    restart: int = 0,
    start_method: str = "fresh",
    close_timeout: float = CLOSE_TIMEOUT,
    spares: int = 0,
    worker_env: WorkerEnv = None,
    cluster: ClusterOption = None,
    pad: bool = False,
    agent_indicator: bool = False,
    snapshots: bool = False,
    **options: "Unpack[RecipeOptions]",
) -> "MadeVecEnv":
    """A VecEnv with the usual pipeline for its kind of env, and with SB3's numbers.

    It has ``state_dict()``, ``load_state_dict()`` and ``training`` for its normalisers, and
    ``set_default_options()`` for the options of automatic resets.

    Parameters
    ----------
    env_id
        An id, ``"module:id"``, or a function that makes one env. Or a list with one for each env.
        A function may make a PettingZoo parallel env. The batch then has a row for each agent of
        each game, and ``num_envs`` counts the games.
    num_envs
        By default 1, or as many as a list in ``env_id`` or ``env_kwargs`` is for.
    seed
        Env ``i`` gets ``seed + i`` at the first reset, and for its own ``random`` and
        ``np.random``.
    log_dir
        A folder for monitor logs. Logs that are there already move to a subfolder, with a warning,
        unless they lie beside a checkpoint. A call that fails puts them back.
    video
        A folder for videos of the first env's episodes 0, 1, 8, 27 and so on to 1000, and then of
        every 1000th.
    tensorboard
        A folder for TensorBoard, which gets each episode's return, length and ``info_keywords``.
    resume
        True continues the logs in ``log_dir``, and the steps in ``tensorboard``.
    info_keywords
        Entries of an episode's last info to log too, such as "is_success".
    statistics
        What the normalisers start from: a ``state_dict()``, a ``.json`` file of one, or a file
        that ``VecNormalize.save`` wrote. It turns on the normalisers that it holds. ``options``
        take precedence over its settings.
    training
        False freezes the normalisers, as for evaluation.
    n_workers
        0 for this process alone, a count, or None for one per env. "auto" puts two or more envs in
        one worker per core, where they see the program as it stands at this call. Factories that
        cannot be pickled, or that hold an existing env, stay in this process.
    pipeline
        The name of a recipe. "auto" picks it by the kind of env.
    env_kwargs
        The arguments of every env, or a list with a dict for each.
    wrapper
        Goes around each env first. The logged score stays that of the env itself.
    outer_wrapper
        Goes around each env last, after reward clipping. It does not change the logged score.
    timeout, restart, start_method, close_timeout, worker_env, cluster
        As for SubprocVecEnv.
    spares
        How many spare envs to make besides the ``num_envs``; see SubprocVecEnv. Lists include them.
    pad
        True pads the observations and actions of a game's agents to one space.
    agent_indicator
        True adds to each agent's observation which one it is.
    snapshots
        True turns on whatever recording the simulator needs for ``fastwrap.snapshot``.
    **options
        The recipe's. Nothing is normalised unless it is asked for. ``normalize=True`` asks for
        both normalisers, if the observations hold vectors. ``norm_obs=True``, ``norm_obs_keys`` and
        ``clip_obs`` ask for that of the observations, and ``norm_reward=True`` and ``gamma`` for
        that of the rewards. By default ``gamma`` is 0.99, and normalised values are limited to 10;
        ``math.inf`` sets no limit. These are the recipes, with their defaults:
    """
    return cast("MadeVecEnv", assemble(VEC_ENV, **locals()))


def make_vector(
    env_id: EnvId | Sequence[EnvId],
    num_envs: int | None = None,
    *,
    autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
    seed: int | None = None,
    log_dir: StrPath | None = None,
    video: StrPath | None = None,
    tensorboard: StrPath | None = None,
    resume: bool = False,
    info_keywords: Sequence[str] = (),
    statistics: StrPath | dict[str, Any] | None = None,
    training: bool = True,
    n_workers: WorkerCount = "auto",
    pipeline: str = "auto",
    env_kwargs: dict[str, Any] | Sequence[dict[str, Any]] | None = None,
    wrapper: Callable[[Env], Env] | None = None,
    outer_wrapper: Callable[[Env], Env] | None = None,
    timeout: float | None = None,
    restart: int = 0,
    start_method: str = "fresh",
    close_timeout: float = CLOSE_TIMEOUT,
    spares: int = 0,
    batch_size: int | None = None,
    ordered: bool = False,
    worker_env: WorkerEnv = None,
    cluster: ClusterOption = None,
    pad: bool = False,
    agent_indicator: bool = False,
    snapshots: bool = False,
    **options: "Unpack[RecipeOptions]",
) -> "MadeVectorEnv":
    """The twin of ``fastwrap.make``: a Gymnasium vector env, with Gymnasium's wrappers' numbers.

    Parameters
    ----------
    env_id, num_envs, pipeline, env_kwargs, wrapper, outer_wrapper, pad, agent_indicator
        As for ``fastwrap.make``.
    log_dir, video, tensorboard, resume, info_keywords, statistics, training, snapshots
        As for ``fastwrap.make``.
    n_workers, timeout, restart, start_method, close_timeout, spares, worker_env, cluster
        As for ``fastwrap.make``.
    autoreset_mode
        "NextStep", "SameStep" or "Disabled".
    seed
        Is used by the first ``reset``, unless that is given its own.
    batch_size, ordered
        As for AsyncVectorEnv.
    **options
        The recipe's, as for ``fastwrap.make``. By default normalised values have no limit. These
        are the recipes, with their defaults:
    """
    return cast("MadeVectorEnv", assemble(VECTOR, **locals()))


catalog.document(make, vector=False)
catalog.document(make_vector, vector=True)

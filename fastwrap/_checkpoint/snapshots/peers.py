"""How the classes of other libraries are saved. Simulators have their own tables."""

import time

from fastwrap._utils.saving import KEPT, Saving

_SB3 = "stable_baselines3.common"

_ELSEWHERE = Saving(refusal="its state is outside this process, or behind a native handle")
IN_WORKERS = Saving(refusal="its workers cannot be asked; use fastwrap's class of this name")
_SB3S_MONITOR = Saving(unsaved=("results_writer",), clocks={"t_start": time.time})
# Arguments hold paths and the like, which may differ. ``identity`` compares the rest.
_ARGUMENTS = ("_saved_kwargs", "_ezpickle_args", "_ezpickle_kwargs")
_OF_ANY_ENV = Saving(unsaved=("spec", "_cached_spec", "metadata", "render_mode", *_ARGUMENTS))

_KEPT = (
    "builtins:module",
    "_io:BufferedRandom",
    "_io:BufferedWriter",
    "_io:TextIOWrapper",
    "_io:FileIO",
    "_csv:writer",
    "csv:DictWriter",
    "_thread:lock",
    "_thread:RLock",
    "logging:Logger",
    "gymnasium.envs.registration:EnvSpec",
    "matplotlib",
    "torch:device",
    "tensorboardX",
    "torch.utils.tensorboard.writer:SummaryWriter",
    "tqdm",
    f"{_SB3}.logger:Logger",
)
_REFUSED = (
    "ctypes",
    "multiprocessing",
    "subprocess:Popen",
    "threading:Thread",
    "multi_agent_ale_py",
    "pybullet_utils",
)

#: By module and class, or by package.
SAVING = {
    **dict.fromkeys(_KEPT, KEPT),
    **dict.fromkeys(_REFUSED, _ELSEWHERE),
    "gymnasium.core:Env": _OF_ANY_ENV,
    "gymnasium.vector.vector_env:VectorEnv": Saving(unsaved=(*_OF_ANY_ENV.unsaved, "env_fns")),
    "gymnasium.vector.async_vector_env:AsyncVectorEnv": IN_WORKERS,
    "gymnasium.wrappers.common:RecordEpisodeStatistics": Saving(
        clocks={"episode_start_time": time.perf_counter}
    ),
    "gymnasium.wrappers.vector.common:RecordEpisodeStatistics": Saving(
        clocks={"episode_start_times": time.perf_counter}
    ),
    "pandas": Saving(is_pickled=True),
    "pettingzoo.utils.env:AECEnv": _OF_ANY_ENV,
    "pettingzoo.utils.env:ParallelEnv": _OF_ANY_ENV,
    f"{_SB3}.base_class:BaseAlgorithm": Saving(
        unsaved=(
            *("replay_buffer", "rollout_buffer", "device", "verbose", "tensorboard_log"),
            *("_logger", "_custom_logger", "start_time", "_num_timesteps_at_start"),
        ),
        owns_all=True,
    ),
    # It is empty when a run is saved, but a callback may have changed these.
    f"{_SB3}.buffers:RolloutBuffer": Saving(only=("gamma", "gae_lambda")),
    f"{_SB3}.callbacks:BaseCallback": Saving(
        unsaved=("model", "locals", "globals", "verbose"), owns_all=True
    ),
    f"{_SB3}.callbacks:CheckpointCallback": Saving(unsaved=("save_path",)),
    f"{_SB3}.callbacks:EvalCallback": Saving(unsaved=("log_path", "best_model_save_path")),
    f"{_SB3}.monitor:Monitor": _SB3S_MONITOR,
    f"{_SB3}.vec_env.base_vec_env:VecEnv": Saving(
        unsaved=(*_OF_ANY_ENV.unsaved, "class_attributes")
    ),
    f"{_SB3}.vec_env.subproc_vec_env:SubprocVecEnv": IN_WORKERS,
    f"{_SB3}.vec_env.vec_monitor:VecMonitor": _SB3S_MONITOR,
}

"""Two real ranks, each with its own workers, must equal one process that saw all the data."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import fastwrap

from envs import Random, Scripted, vector_space
from support import assert_same, script_environment, write_script

RANK = """
    import copy, json, os, sys
    from functools import partial
    import gymnasium, numpy as np
    import fastwrap, fastwrap.baselines
    from fastwrap.distributed import share_statistics
    from envs import Random, Scripted, vector_space

    if sys.argv[1] == "mpi":
        from mpi4py import MPI
        rank = MPI.COMM_WORLD.rank
    else:
        import torch.distributed
        rank = int(os.environ["RANK"])
        store = "file://" + os.path.abspath("store")
        torch.distributed.init_process_group("gloo", store, world_size=2, rank=rank)

    report = {}
    for every_step in (True, False):
        make = partial(Random, vector_space())
        with fastwrap.make(make, 2, seed=2 * rank, n_workers=1, normalize=True) as venv:
            shared = share_statistics(venv, every_step=every_step)
            venv.reset()
            for step in range(20):
                last = venv.step([0, 0])[0]
                if step % 7 == 0:
                    shared.sync()
            shared.sync()
            shared.sync()
            assert type(copy.deepcopy(venv.obs_rms)) is fastwrap.RunningMeanStd
            report[str(every_step)] = {"state": venv.state_dict(), "last": last.tolist()}

    venv = fastwrap.make(partial(Scripted, [[0.0], [np.nan if rank else 1], [0.0]]), normalize=True)
    share_statistics(venv)
    venv.reset()
    try:
        venv.step([0])
    except ValueError as error:
        report["error"] = str(error)

    # The rewards of the second step are sound, and are shared before its observations are refused.
    for every_step in (True, False):
        fault = np.nan if rank or not every_step else 5.0
        script = partial(Scripted, [[0.0], [1.0], [fault], [3.0], [0.0]], [1 + rank, 50, 2, 0])
        venv = fastwrap.VecNormalize(fastwrap.DummyVecEnv([script]), gamma=0.5)
        shared = share_statistics(venv, every_step=every_step)
        venv.reset()
        venv.step([0])
        before = venv.state_dict()
        try:
            venv.step([0])
        except ValueError:
            assert venv.state_dict() == before
        venv.step([0])
        shared.sync()
        report[f"refused {every_step}"] = venv.state_dict()

        # Statistics that are loaded replace what a rank has not yet shared.
        venv.step([0])
        venv.load_state_dict(report[f"refused {every_step}"])
        shared.sync()
        assert venv.state_dict() == report[f"refused {every_step}"]

    # Each entry of a Dict is shared, and the ranks' seeds are kept apart.
    space = gymnasium.spaces.Dict(a=vector_space(), b=vector_space(2))
    env = fastwrap.baselines.make_vec_env(
        partial(Random, space), "any", 1, 0, flatten_dict_observations=False
    )
    venv = fastwrap.VecNormalize(env)
    share_statistics(venv)
    venv.reset()
    report["by key"] = {key: round(rms.count) for key, rms in venv.obs_rms.items()}
    report["seed"] = venv.get_attr("np_random_seed")[0]
    try:
        share_statistics(fastwrap.VecNormalize(env, norm_obs=bool(rank)))
    except ValueError as error:
        report["unlike"] = str(error)
    json.dump(report, open(f"{rank}.json", "w"))
    if sys.argv[1] == "torch":
        torch.distributed.destroy_process_group()
"""


@pytest.mark.parametrize("library", ["mpi", "torch"])
def test_two_ranks(library):
    command = [sys.executable, write_script(RANK), library]
    environment = {**script_environment(), "GLOO_SOCKET_IFNAME": "lo"}
    if library == "mpi":
        mpiexec = os.path.join(os.path.dirname(sys.executable), "mpiexec")
        launch = [mpiexec, "-hosts", "127.0.0.1", "-iface", "lo", "-n", "2"]
        jobs = [subprocess.Popen(launch + command, env=environment)]
    else:
        jobs = [subprocess.Popen(command, env={**environment, "RANK": rank}) for rank in "01"]
    try:
        assert [job.wait(200) for job in jobs] == [0] * len(jobs)
    finally:
        for job in jobs:
            job.kill()

    alone = fastwrap.make(partial(Random, vector_space()), 4, seed=0, n_workers=0, normalize=True)
    alone.reset()
    last = [alone.step([0] * 4)[0] for _ in range(20)][-1]
    scripts = [partial(Scripted, [[0.0], [1.0], [3.0], [0.0]], [first, 2, 0]) for first in (1, 2)]
    unspoilt = fastwrap.VecNormalize(fastwrap.DummyVecEnv(scripts), gamma=0.5)
    unspoilt.reset()
    for _ in range(2):
        unspoilt.step([0, 0])
    for rank in (0, 1):
        report = json.loads(Path(f"{rank}.json").read_text())
        for every_step in ("True", "False"):
            assert_same(report[every_step]["state"], alone.state_dict(), 1e-10)
            assert_same(report[f"refused {every_step}"], unspoilt.state_dict(), 1e-10)
        assert np.allclose(report["True"]["last"], last[2 * rank : 2 * rank + 2])
        assert report["error"].startswith("on rank 1, the observation of env 0")
        assert (report["by key"], report["seed"]) == ({"a": 2, "b": 2}, 10_000 * rank)
        assert "statistics differ already" in report["unlike"]

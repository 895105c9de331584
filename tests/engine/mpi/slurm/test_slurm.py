"""The commands of the cluster page, as they are written there, under a real Slurm."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import fastwrap

import jobs
from support import TESTS, script_environment, wait_for, write_script

PAGE = (TESTS.parent / "docs/how-to/cluster.md").read_text()
FLAGS = {"mpich": "--mpi=pmi2", "openmpi5": "--mpi=pmix", "openmpi4": "--mpi=pmix"}

TRAIN = """
    import os
    import fastwrap
    from placed import Placed

    class Env(Placed):
        def world_size(self):
            os.environ["OMPI_MCA_oob_tcp_if_include"] = "lo"  # Open MPI 4 wants a network.
            from mpi4py import MPI

            return MPI.COMM_WORLD.size

    with fastwrap.SubprocVecEnv([Env] * 2) as venv:
        for name in ("SLURMD_NODENAME", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_STEP_ID"):
            print(*venv.env_method("variable", name))
        print(*venv.env_method("world_size"))
"""

# It stands in for the example's training, and stops as fastwrap.sb3.learn does.
WORK = """
    import os, signal, sys, time

    signal.signal(signal.SIGTERM, lambda *_: (open("saved", "w"), sys.exit(143)))
    if not os.path.exists("saved"):
        open("started", "w")
        time.sleep(200)
"""


def srun(library, flag):
    (line,) = re.findall(r"^srun .*?train.py$", PAGE, re.S | re.M)
    write_script(TRAIN, "train.py")
    command = line.replace("--nodes 5", "--nodes 2").replace("--mpi=pmi2", flag)
    variables = script_environment() | jobs.LIBRARIES[library].variables
    return subprocess.run(command, shell=True, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("library", FLAGS)
def test_srun_spreads_envs_over_nodes_and_workers_are_no_ranks(library):
    result = srun(library, FLAGS[library])
    expected = ["node1 node2", *["None None"] * 3, "1 1"]
    assert (result.returncode, result.stdout.splitlines()) == (0, expected), result.stderr


@pytest.mark.parametrize(
    ("library", "flag"), [*((library, "") for library in FLAGS), ("openmpi5", "--mpi=pmi2")]
)
def test_without_the_right_flag_the_error_names_it(library, flag):
    result = srun(library, flag)
    assert (result.returncode != 0, FLAGS[library] in result.stderr) == (True, True), result.stderr


def slurm(*command):
    return subprocess.check_output(command, text=True, env=script_environment()).strip()


def submit(*options):
    return slurm("sbatch", "--parsable", *options, "job.sbatch")


def field(job, name):
    return slurm("squeue", "--noheader", "--states=all", "--job", job, "--Format", name)


def ending(job):
    """Its last state, and how often it was requeued."""

    def has_ended():
        if (state := field(job, "State")) == "PENDING":  # Skip the pause after a requeue.
            subprocess.run(["scontrol", "update", f"JobId={job}", "StartTime=now"])
        assert int(field(job, "RestartCnt")) < 2
        return state in ("COMPLETED", "FAILED", "CANCELLED", "PREEMPTED", "TIMEOUT")

    wait_for(has_ended, 200)
    return field(job, "State"), int(field(job, "RestartCnt"))


@pytest.fixture(autouse=True)
def _the_example(_in_a_scratch_folder):
    shutil.copy(TESTS.parent / "examples/sb3_experiment.sbatch", "job.sbatch")
    write_script(WORK, "sb3_experiment.py")
    yield
    slurm("scancel", "--user=root")


def test_the_page_shows_the_example():
    assert Path("job.sbatch").read_text() in PAGE


def test_a_job_that_runs_out_of_time_saves_and_is_requeued():
    job = submit()
    wait_for(Path("started").exists)
    slurm("scontrol", "update", f"JobId={job}", "TimeLimit=4")
    assert ending(job) == ("COMPLETED", 1)


@pytest.mark.parametrize("partition", ["normal", "graceful"])
def test_a_job_that_is_preempted_saves_and_is_requeued(partition):
    job = submit("--partition", partition)
    wait_for(Path("started").exists)
    slurm("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    assert ending(job) == ("COMPLETED", 1)


def test_a_job_that_is_cancelled_is_not_requeued():
    job = submit()
    wait_for(Path("started").exists)
    slurm("scancel", job)
    assert ending(job) == ("CANCELLED", 0)


def test_a_permanent_error_is_not_requeued_though_its_status_is_143(monkeypatch):
    failing = """
    if os.environ["SLURM_PROCID"] == "1":
        time.sleep(1)
        raise ValueError
    if not"""
    write_script(WORK.replace("\n    if not", failing), "sb3_experiment.py")
    monkeypatch.setenv("SLURM_KILL_BAD_EXIT", "1")
    job = submit("--ntasks=2")
    assert ending(job) == ("FAILED", 0)
    assert "ExitCode=143:0" in slurm("scontrol", "show", "job", job)


def test_training_on_two_nodes_is_the_same_after_a_preemption(monkeypatch):
    source = """
        import os, sys, time
        import torch
        from stable_baselines3 import PPO
        import fastwrap, fastwrap.sb3

        def wait_to_be_preempted(names, _):
            if names["self"].num_timesteps == 300 and not os.path.exists("started"):
                open("started", "w")
                time.sleep(5)
            return True

        weights = []
        for folder, options in [("far", {}), ("near", {"n_workers": 0})]:
            with fastwrap.make("CartPole-v1", 2, seed=0, log_dir=folder, **options) as venv:
                model = PPO("MlpPolicy", venv, n_steps=64, n_epochs=2, seed=0)
                fastwrap.sb3.learn(model, 1024, folder, callback=wait_to_be_preempted)
                weights.append(torch.nn.utils.parameters_to_vector(model.policy.parameters()))
        sys.exit(not torch.equal(*weights))
    """
    write_script(source, "sb3_experiment.py")
    launch = " --mpi=pmi2 --kill-on-bad-exit fastwrap exec --mpi --no-local-envs"
    Path("job.sbatch").write_text(Path("job.sbatch").read_text().replace(" python", launch))
    for name, value in jobs.LIBRARIES["mpich"].variables.items():
        monkeypatch.setenv(name, value)
    job = submit("--nodes=2")
    wait_for(Path("started").exists, 120)
    slurm("srun", "--partition=urgent", "--nodes=2", "--exclusive", "true")
    assert ending(job) == ("COMPLETED", 1), Path(f"slurm-{job}.out").read_text()
    far, near = (fastwrap.load_results(folder).r.tolist() for folder in ("far", "near"))
    assert sorted(far) == sorted(near)

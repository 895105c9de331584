"""Whole MPI jobs: what they compute, and how they end."""

import os
import re
import signal
from pathlib import Path

import pytest

import jobs
from support import TESTS, run_python, wait_for, write_script

HERE = Path(__file__).parent

# An unedited Gymnasium script, which leaves its envs open.
ENDING = """
    import sys
    import gymnasium as gym
    from placed import Placed

    envs = gym.vector.AsyncVectorEnv([lambda: Placed("hang", closed_mark="closed")] * 2)
    envs.reset()
    print("ran in", *envs.call("folder"), flush=True)
    {ending}
"""


@pytest.mark.parametrize(("name", "mode"), [("results", "local_envs"), ("failures", "none")])
def test_on_rank_0_of_three(name, mode):
    status, output = jobs.run(jobs.__file__, mode, HERE / f"{name}_on_rank_0.py", ranks=3)
    assert (status, " passed" in output) == (0, True), output
    assert not list(Path("tmp").glob("fastwrap-*"))


@pytest.mark.parametrize(
    ("ending", "expected", "text"),
    [("sys.exit(7)", 7, "workers ran 2 envs"), ("1 / 0", 1, "ZeroDivisionError")],
)
def test_the_job_ends_with_the_status_of_the_script(ending, expected, text):
    status, output = jobs.run(*jobs.EXEC, jobs.script(ENDING.format(ending=ending)))
    assert (status, output.count("ran in rank0 rank1"), text in output) == (expected, 1, True)
    assert Path("rank1/closed").exists()


@pytest.mark.skipif(jobs.LIBRARY != "mpich", reason="Open MPI does not pass Ctrl-C on")
def test_ctrl_c_reaches_the_script_alone_and_ends_even_a_hung_env():
    ending = "envs.step_async([0, 3]); open('hung', 'w'); envs.step_wait()"
    with jobs.job(*jobs.EXEC, jobs.script(ENDING.format(ending=ending))) as launcher:
        wait_for(Path("rank0/hung").exists, 120)
        launcher.send_signal(signal.SIGINT)
        output, _ = launcher.communicate(timeout=120)
    assert (launcher.returncode, output.count("KeyboardInterrupt")) == (130, 1), output
    assert Path("rank1/closed").exists()


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_a_signal_to_the_launcher_does_what_the_docs_say(name):
    source = """
        import signal, sys, time
        import fastwrap
        from placed import Placed

        def handle(number, _):
            venv.step([0])
            open(signal.Signals(number).name, "w")
            time.sleep(3)
            sys.exit(9)

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, handle)
        venv = fastwrap.make(lambda: Placed(closed_mark="closed"), n_workers=1)
        venv.reset()
        open("ready", "w")
        time.sleep(100)
    """
    with jobs.job(*jobs.EXEC, "--no-local-envs", jobs.script(source)) as launcher:
        wait_for(Path("rank0/ready").exists, 120)
        launcher.send_signal(getattr(signal, name))
        output, _ = launcher.communicate(timeout=120)
    if jobs.LIBRARY == "mpich" or name == "SIGUSR1":
        assert (launcher.returncode, Path("rank0", name).exists()) == (9, True), output
    else:  # It is killed too soon for a test to count on its handler.
        assert (launcher.returncode, Path("rank0/SIGINT").exists()) == (1, False), output
    assert Path("rank1/closed").exists()


@pytest.mark.sweep
def test_a_reply_of_over_2_gb_is_refused_and_the_envs_go_on():
    source = """
        import fastwrap, pytest
        from placed import Placed

        class Large(Placed):
            def table(self):
                return bytes(2**31 + 1)

        with fastwrap.make(Large, n_workers=1) as venv:
            with pytest.raises(fastwrap.WorkerError, match="rank 1.*between ranks can hold"):
                venv.env_method("table")
            print("went on in", *venv.env_method("folder"))
    """
    status, output = jobs.run(*jobs.EXEC, "--no-local-envs", jobs.script(source))
    assert (status, "went on in rank1" in output) == (0, True), output


def test_a_rank_that_has_stopped_cannot_keep_the_job_from_ending():
    source = """
        import os, signal
        import fastwrap
        from placed import Placed

        with fastwrap.make(Placed, n_workers=1) as venv:
            (relay,) = venv.env_method("relay")
        os.kill(relay, signal.SIGSTOP)
    """
    arguments = *jobs.EXEC, "--no-local-envs", jobs.script(source)
    status, output = jobs.run(*arguments, bind_to="hwthread")
    assert (status, "(rank 1) did not answer" in output) == (1, True), output
    assert ("(rank 1) to one core" in output) == (len(os.sched_getaffinity(0)) > 1)


@pytest.mark.sweep
def test_training_resumes_exactly_after_a_rank_is_killed():
    source = """
        import os, sys
        import gymnasium as gym, psutil, torch
        from stable_baselines3 import PPO
        from stable_baselines3.common.vec_env import SubprocVecEnv
        import fastwrap, fastwrap.sb3

        def train(folder, **options):
            venv = fastwrap.make("CartPole-v1", 2, seed=0, log_dir=folder, resume=True, **options)
            model = PPO("MlpPolicy", venv, n_steps=64, n_epochs=2, seed=0)
            fastwrap.sb3.learn(model, 1024, folder, every=256, callback=kill_the_other_rank)
            print("episodes", fastwrap.load_results(folder).r.tolist())
            return torch.nn.utils.parameters_to_vector(model.policy.parameters())

        def kill_the_other_rank(names, _):
            steps.append(names["self"].num_timesteps)
            if steps[-1] == 700 and sys.argv[1] == "kill":
                (other,) = set(psutil.Process().parent().children()) - {psutil.Process()}
                other.kill()
            return True

        steps = []
        weights = train("far")
        print("began at", steps[0], "and is the same:", weights.equal(train("near", n_workers=0)))
        print(SubprocVecEnv([lambda: gym.make("CartPole-v1")], start_method="spawn"))
    """
    arguments = *jobs.EXEC, "--no-local-envs", jobs.script(source)
    status, output = jobs.run(*arguments, "kill")
    assert (status != 0, "episodes" in output) == (True, False), output
    status, output = jobs.run(*arguments, "finish")
    assert (status, "began at 514 and is the same: True" in output) == (0, True), output
    far, near = re.findall("episodes .*", output)
    assert (far, "(rank 1)" in output) == (near, True)


def test_the_script_in_the_docs_runs():
    (source,) = re.findall(
        r"```py\n(.*?)```", (TESTS.parent / "docs/how-to/cluster.md").read_text(), re.S
    )
    status, output = jobs.run(Path(write_script(source)).absolute())
    assert (status, "(rank 1)" in output) == (0, True), output
    assert (len(list(Path("rank0/runs/far").iterdir())), os.listdir("rank1")) == (64, [])


def test_without_a_launcher_or_mpi4py_it_says_what_to_do():
    result = run_python(*jobs.EXEC, "train.py")
    assert (result.returncode, "`mpiexec -n 5 fastwrap exec" in result.stderr) == (1, True)
    source = "import sys, fastwrap._cli.main as m; sys.modules['mpi4py'] = None; exit(m.main())"
    result = run_python("-c", source, "exec", "--mpi", "train.py")
    assert (result.returncode, 'pip install ".[mpi]"' in result.stderr) == (1, True)

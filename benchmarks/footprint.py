"""Start-up time and memory of 32 Atari envs, each pipeline in a new interpreter."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from harness import publish, tree_memory

SCRIPT = """
{imports}
import sys
if __name__ == "__main__":
    venv = {build}
    venv.reset()
    print(flush=True)
    for _ in range(50):
        venv.step([0] * 32)
    print(flush=True)
    sys.stdin.read()
    venv.close()
"""
PIPELINES = {
    "`fastwrap.make`": ("import fastwrap", "fastwrap.make('BreakoutNoFrameskip-v4', 32, seed=0)"),
    "SB3 subprocess": (
        "import ale_py\nfrom stable_baselines3.common import env_util, vec_env as v",
        "v.VecTransposeImage(v.VecFrameStack(env_util.make_atari_env("
        "'BreakoutNoFrameskip-v4', 32, 0, vec_env_cls=v.SubprocVecEnv), 4))",
    ),
}


def measure(imports, build):
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "start.py")
        script.write_text(SCRIPT.format(imports=imports, build=build))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        began = time.perf_counter()
        with subprocess.Popen([sys.executable, script], **pipes) as process:
            assert process.stdout.readline()
            seconds = time.perf_counter() - began
            assert process.stdout.readline()
            return seconds, tree_memory(psutil.Process(process.pid))


if __name__ == "__main__":
    runs = [[measure(*pipeline) for pipeline in PIPELINES.values()] for _ in range(3)]
    rows = []
    for name, results in zip(PIPELINES, zip(*runs, strict=True), strict=True):
        seconds, memory = map(statistics.median, zip(*results, strict=True))
        rows.append([name, f"{seconds:.1f}", f"{memory / 1e6:,.0f}"])
    publish("footprint", ["Breakout x32", "Seconds to the first observation", "PSS, MB"], rows)

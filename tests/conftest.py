import gc
import multiprocessing
import os
import signal
import sys

import pytest

from fastwrap import _core
from fastwrap._engine.workers import settings
from fastwrap._pipelines import planning

from support import run_python

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Other tests have the other cores.

# A script's background jobs inherit an ignored SIGINT, and those under nohup an ignored SIGHUP.
# So would the programs that tests start. A handler, unlike that, is not inherited.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_collection_finish():
    """By now thousands of modules are loaded, which hundreds of tests would each pay for."""
    gc.freeze()
    multiprocessing.set_forkserver_preload(["pytest", "fastwrap.vector"])


def pytest_ignore_collect(collection_path, config):
    """Under ``-m light`` the other files are not even imported, as their imports may be missing."""
    if config.option.markexpr == "light" and collection_path.match("test_*.py"):
        return "pytestmark = pytest.mark.light" not in collection_path.read_text("utf-8") or None
    return None


@pytest.fixture(params=_core.backends())
def backend(request):
    """Runs the test once on each backend that this CPU has."""
    before = _core.backend()
    _core.use_backend(request.param)
    yield request.param
    _core.use_backend(before)


@pytest.fixture
def egl(monkeypatch):
    """Lets scripts render. A test cannot, as a process chooses its GL platform only once."""
    monkeypatch.setenv("MUJOCO_GL", "egl")
    trial = run_python("-c", "import mujoco; mujoco.GLContext(1, 1).free()")
    if trial.returncode:
        (pytest.fail if "CI" in os.environ else pytest.skip)(f"no EGL: {trial.stderr[-300:]}")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    """Some simulators write into the working folder."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _without_needless_workers(request, monkeypatch):
    """Keep envs of the tests' own in this process, unless a test asks for workers or is marked.

    A worker would import the test's module, and with it torch, for each of hundreds of batches.
    ``pipelines/test_own_env.py`` shows that the layout changes no result.
    """
    if not request.node.get_closest_marker("default_layout"):
        monkeypatch.setattr(planning, "_can_be_sent", lambda *_, **__: False)


@pytest.fixture(autouse=True)
def _without_other_tests_settings(request, monkeypatch):
    """Send a worker the settings of Gymnasium and of the test's own file, and no others.

    Reading all takes half a second for each batch. ``pipelines/test_own_env.py`` reads them all.
    """
    if request.path.name != "test_own_env.py":
        others = sys.modules.keys() - {"gymnasium", request.path.stem}
        monkeypatch.setattr(settings, "_NOT_READ", settings._NOT_READ | others)

"""Helpers that several test files use."""

import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
import time
from functools import partial
from pathlib import Path

import numpy as np

TESTS = Path(__file__).parent
#: Source code that interrupts every process of its job, as the keyboard does.
CTRL_C = f"os.kill(0, signal.{'CTRL_C_EVENT' if sys.platform == 'win32' else 'SIGINT'})"


def assert_same(ours, theirs, rtol=0.0, atol=0.0, ignore=(), *, dtypes=True):
    """Compare nested results: containers, shapes, dtypes and values.

    Keys in ``ignore`` are passed over. ``dtypes=False`` is for a known difference in precision.
    """
    again = partial(assert_same, rtol=rtol, atol=atol, ignore=ignore, dtypes=dtypes)
    if isinstance(theirs, dict):
        assert isinstance(ours, dict)
        assert set(ours) - set(ignore) == set(theirs) - set(ignore)
        for key in set(theirs) - set(ignore):
            again(ours[key], theirs[key])
    elif isinstance(theirs, list | tuple) or getattr(theirs, "dtype", None) == np.dtype(object):
        assert type(ours) is type(theirs)
        for a, b in zip(ours, theirs, strict=True):
            again(a, b)
    elif theirs is None or isinstance(theirs, str):
        assert ours == theirs
    else:
        assert not isinstance(ours, list | tuple)
        assert np.shape(ours) == np.shape(theirs)
        assert not dtypes or np.asarray(ours).dtype == np.asarray(theirs).dtype
        if not np.array_equal(ours, theirs):
            np.testing.assert_allclose(np.float64(ours), np.float64(theirs), rtol, atol)


def fenced(array, at_end):
    """A copy whose last byte, or first, touches a page that faults. Windows gets a plain copy."""
    if sys.platform == "win32":
        return array.copy()
    page, size = mmap.PAGESIZE, array.nbytes
    inner = -(-size // page) * page
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * page), np.uint8)
    for offset in (0, page + inner):
        address = ctypes.c_void_p(whole.ctypes.data + offset)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (inner - size if at_end else 0)
    copy = whole[start : start + size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def script_environment():
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path[1:]])}


def write_script(source, name="script.py"):
    Path(name).write_text(textwrap.dedent(source))
    return name


def run_python(*arguments, **options):
    options.setdefault("env", script_environment())
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def run_script(source, *arguments, **options):
    """Run a script to a clean end, and return what it printed."""
    result = run_python(write_script(source), *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_as_a_job(source):
    """As ``run_script``, apart from the tests, so that the script may evaluate ``CTRL_C``."""
    if sys.platform == "win32":
        return run_script(source, creationflags=subprocess.CREATE_NO_WINDOW)  # A new console.
    return run_script(source, start_new_session=True)


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.01)


def is_gone(pid):
    import psutil  # The light tests do without it.

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def side_by_side(ours, theirs, steps=80, *, check_spaces=True, **tolerance):
    """Two Gymnasium vector envs must give the same results for the same seed and actions."""
    if check_spaces:
        assert ours.observation_space == theirs.observation_space
        assert ours.action_space == theirs.action_space
    assert_same(ours.reset(seed=3), theirs.reset(seed=3), **tolerance)
    theirs.action_space.seed(0)
    ends = 0
    for _ in range(steps):
        actions = theirs.action_space.sample()
        got, expected = ours.step(actions), theirs.step(actions)
        assert_same(got, expected, ignore=["t"], **tolerance)
        dones = expected[2] | expected[3]
        ends += dones.sum()
        if dones.any() and theirs.metadata["autoreset_mode"].value == "Disabled":
            resets = [env.reset(options={"reset_mask": dones}) for env in (ours, theirs)]
            assert_same(*resets, **tolerance)
    assert ends


def mutated(data, rng):
    """``data`` with a few random spans overwritten, cut out or repeated."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start, source, size = (
            rng.randrange(len(data) + 1),
            rng.randrange(len(data) + 1),
            rng.randint(1, 8),
        )
        choices = [(1, rng.randbytes(1)), (size, b""), (0, data[source : source + size])]
        removed, added = rng.choice(choices)
        data[start : start + removed] = added
    return bytes(data)


def normalizing(make):
    """``make``, with ``normalize=True`` wherever its recipe takes that."""

    def build(*arguments, **options):
        return make(
            *arguments,
            **({} if options.get("pipeline") == "raw" else {"normalize": True}),
            **options,
        )

    return build

"""A vector env gives the same results inside jit and scan as it does in a Python loop.

JAX starts threads, after which other tests could not fork. So this runs in a process of its own.
"""

from support import TESTS, run_python


def test_in_a_process_of_its_own():
    result = run_python("-m", "pytest", "-q", "-p", "no:cacheprovider", TESTS / "with_jax.py")
    assert (result.returncode, " passed" in result.stdout) == (0, True), result.stdout

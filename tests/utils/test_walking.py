"""Walking down a chain of wrappers."""

import gymnasium as gym
import pytest

import fastwrap
from fastwrap._utils.layers import layers

pytestmark = pytest.mark.light


def test_making_a_batch_does_not_read_the_dict_of_an_env():
    """Python 3.11 and 3.12 are slower at every attribute of an object whose dict has been read."""
    read = []

    class Watched(gym.Wrapper):
        def __getattribute__(self, name):
            read.append(name)
            return super().__getattribute__(name)

    with fastwrap.make("CartPole-v1", 2, n_workers=0, wrapper=Watched, seed=0) as venv:
        venv.reset()
        assert venv.env_is_wrapped(Watched) == [True, True]
    assert "env" in read
    assert "__dict__" not in read


def test_only_a_stored_attribute_leads_inwards():
    class Forwarding:
        def __getattr__(self, name):
            return self

    class Computing:
        env = property(lambda self: self)

    for base in (Forwarding(), Computing()):
        assert [id(layer) for layer, _ in zip(layers(base), range(3), strict=False)] == [id(base)]

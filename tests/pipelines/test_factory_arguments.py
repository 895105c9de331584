"""The factories and wrappers take what their peers take, and name an argument that is wrong."""

from functools import partial

import gymnasium as gym
import pytest

import fastwrap
from fastwrap import baselines, vector, wrappers

from envs import Counter, Random, image_space, vector_space
from support import assert_same

pytestmark = pytest.mark.light


class NoInit(gym.Env):
    observation_space, action_space = vector_space(), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(5, "float32"), {}

    def step(self, action):
        return self.np_random.random(5, "float32"), 0.0, False, False, {}


class PassesUp(NoInit):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)


@pytest.fixture(params=[NoInit, PassesUp])
def env_id(request):
    gym.register("Plain-v0", request.param)
    yield "Plain-v0"
    del gym.registry["Plain-v0"]


def test_a_registered_env_that_takes_no_render_mode(env_id):
    for make in (
        fastwrap.make,
        vector.make,
        fastwrap.make_vec_env,
        partial(fastwrap.make_mujoco_env, seed=0),
        partial(baselines.make_env, env_type="other"),
    ):
        env = make(env_id)
        assert env.render_mode is None
        env.close()
    with pytest.raises(TypeError, match="colour"):
        baselines.make_env(env_id, "other", env_kwargs={"colour": 1})


@pytest.mark.parametrize("first", [None, 5])
def test_seed_seeds_the_next_reset(first):
    for make in (fastwrap.make_mujoco_env, partial(baselines.make_env, env_type="other")):
        env, plain = make("CartPole-v1", seed=first), gym.make("CartPole-v1")
        assert env.seed(3) == [3]
        assert_same([env.reset(), env.reset()], [plain.reset(seed=3), plain.reset()])
        env.seed(3)
        assert_same(env.reset(seed=4), plain.reset(seed=4))


def never_made(**_):
    raise AssertionError("the arguments are checked first")


@pytest.mark.parametrize("make", [fastwrap.make, vector.make])
@pytest.mark.parametrize(
    ("pipeline", "name", "value", "error"),
    [
        ("auto", "num_envs", 10**9, ValueError),
        ("auto", "num_envs", "4", TypeError),
        ("auto", "frame_stack", "4", TypeError),
        ("auto", "frame_stack", -1, ValueError),
        ("auto", "frame_stack", 10**9, ValueError),
        ("auto", "gamma", "0.9", TypeError),
        ("auto", "clip_obs", -1, ValueError),
        ("auto", "clip_reward", "5", TypeError),
        ("auto", "norm_obs", "False", TypeError),
        ("auto", "wrapper", "Monitor", TypeError),
        ("auto", "env_kwargs", "a=1", TypeError),
        ("atari", "noop_max", 10**9, ValueError),
        ("atari", "noop_max", None, TypeError),
        ("atari", "frame_skip", 10**9, ValueError),
        ("atari", "screen_size", 10**9, ValueError),
        ("doom", "frame_skip", 0, ValueError),
        ("retro", "stickprob", 2, ValueError),
        ("retro", "max_episode_steps", "9", TypeError),
    ],
)
def test_make_names_a_bad_argument(make, pipeline, name, value, error):
    with pytest.raises(error, match=name):
        make(never_made, pipeline=pipeline, **{name: value})


class Game(Random):
    def __init__(self):
        super().__init__(image_space())

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "UP"]


@pytest.mark.parametrize(("value", "error"), [(10**12, ValueError), ("4", TypeError)])
@pytest.mark.parametrize(
    ("call", "name"),
    [
        (partial(fastwrap.make_vec_env, Counter), "n_envs"),
        (partial(fastwrap.make_atari_env, Counter), "num_env"),
        (partial(baselines.make_vec_env, "CartPole-v1", "other", seed=0), "num_env"),
        (partial(baselines.make_env, "CartPole-v1", "other"), "subrank"),
        (partial(fastwrap.wrap_deepmind_retro, Game()), "frame_stack"),
        (partial(wrappers.AtariWrapper, Game()), "noop_max"),
        (partial(wrappers.AtariWrapper, Game()), "frame_skip"),
        (partial(wrappers.AtariWrapper, Game()), "screen_size"),
        (partial(wrappers.AtariPreprocessing, Game(), frame_skip=1), "noop_max"),
        (partial(wrappers.AtariPreprocessing, Game(), frame_skip=1), "screen_size"),
        (partial(wrappers.NoopResetEnv, Game()), "noop_max"),
        (partial(wrappers.MaxAndSkipEnv, Game()), "skip"),
        (partial(wrappers.SkipWrapper, Game()), "repeat_count"),
        (partial(wrappers.StochasticFrameSkip, Game(), stickprob=0), "n"),
        (partial(wrappers.StickyActionEnv, Game()), "action_repeat_probability"),
        (partial(wrappers.FrameStack, Game()), "k"),
        (partial(wrappers.FrameStackObservation, Game()), "stack_size"),
        (partial(wrappers.PartialFrameStack, Game()), "k"),
        (partial(wrappers.PartialFrameStack, Game(), 2), "channel"),
        (partial(wrappers.WarpFrame, Game()), "width"),
        (partial(wrappers.PreprocessImage, Game()), "height"),
        (partial(wrappers.Downsample, Game()), "ratio"),
        (partial(wrappers.NoisyTVEnvWrapper, Game()), "tv_actions"),
    ],
)
def test_factories_and_wrappers_name_a_bad_count(call, name, value, error):
    with pytest.raises(error, match=f"^{name} must be"):
        call(**{name: value})


def test_sticky_actions_default_to_a_quarter():
    assert wrappers.StickyActionEnv(Game()).action_repeat_probability == 0.25


def test_baselines_make_env_flattens_observations_and_clips_actions():
    space, calls = gym.spaces.Dict(a=vector_space(2), b=vector_space(3)), []
    env = baselines.make_env(
        partial(Random, space, vector_space(1)),
        "robotics",
        mpi_rank=2,
        subrank=3,
        initializer=lambda **ranks: calls.append(ranks),
    )
    assert calls == [{"mpi_rank": 2, "rank": 3}]
    assert env.reset()[0].shape == (5,)
    env.step([99.0])
    assert env.unwrapped.last_action.tolist() == [9]


def test_clip_reward_false_sets_no_limit():
    with fastwrap.make(Counter, norm_reward=True, clip_reward=False) as venv:
        venv.reset()
        assert venv.step([0])[1][0] > 10

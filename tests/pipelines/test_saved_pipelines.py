"""In each of its forms, a saved pipeline shows the bytes that a frozen training env would."""

import json
from contextlib import closing
from copy import deepcopy
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO

import fastwrap
import fastwrap.sb3
from fastwrap import Pipeline, vector
from fastwrap._pipelines.sources import resolve
from fastwrap._utils.spaces import Tree

from envs import Counter, Random, image_space, vector_space
from games import Relay
from support import TESTS, assert_same, run_script

same_step = partial(vector.make, autoreset_mode="SameStep")
both = pytest.mark.parametrize("make", [fastwrap.make, same_step], ids=["vec_env", "vector"])
STEPS = 24


def robot():
    cameras = {"head": image_space(), "depth": spaces.Box(0, 9, (24, 30, 1))}
    joints = {"joints": vector_space(dtype=np.float64), "gear": spaces.Discrete(4)}
    return Random(spaces.Dict(cameras | joints))


class Precise(Counter):
    """Gives float64, although its space says float32."""

    def step(self, action):
        observation, *rest = super().step(action)
        return observation.astype(float) + 0.1, *rest


def halved(env):
    return gym.wrappers.TransformObservation(env, lambda x: x / 2, env.observation_space)


SHORT = {"env_kwargs": {"max_episode_steps": 7}}
#: By name, the env and the options.
CASES = {
    "plain": ("CartPole-v1", {}),
    "stack outside": ("Pendulum-v1", {"normalize": True, "frame_stack": 3, **SHORT}),
    "stack inside": ("Hopper-v5", {"clip_obs": 1.5, "frame_stack": 2, "normalize_last": True}),
    "dtypes": (partial(Precise, 99), {"norm_obs": True}),
    "wrappers": (Counter, {"norm_obs": True, "wrapper": halved, "outer_wrapper": halved}),
    "cameras": (
        robot,
        {"pipeline": "pixels", "screen_size": 9, "frame_stack": 2, "normalize": True},
    ),
    "atari": ("ALE/Seaquest-v5", {}),
    "retro": ("Airstriker-Genesis-v0", {"max_episode_steps": 9}),
    "doom": ("VizdoomBasic-v1", {}),
}


def actions_of(space):
    space = deepcopy(space)
    space.seed(0)
    return [space.sample() for _ in range(STEPS)]


def of_batch(batch, actions):
    """The first env's observations. After an episode's last comes the next one's first."""
    is_vector = isinstance(batch, gym.vector.VectorEnv)
    row = Tree(batch.single_observation_space if is_vector else batch.observation_space).row
    seen = [row(batch.reset()[0] if is_vector else batch.reset(), 0)]
    for action in actions:
        observations, *_, infos = batch.step(np.array([action] * batch.num_envs))
        final = (
            infos.get("final_obs", [None])[0] if is_vector else infos[0].get("terminal_observation")
        )
        seen += [final] * (final is not None) + [row(observations, 0)]
    return seen


def of_env(env, actions):
    """The same, and where the episodes begin."""
    seen, starts = [deepcopy(env.reset(seed=5)[0])], {0}
    for action in actions:
        observation, _, terminated, truncated, _ = env.step(action)
        seen.append(deepcopy(observation))
        if terminated or truncated:
            starts.add(len(seen))
            seen.append(deepcopy(env.reset()[0]))
    return seen, starts


def saved(make, env, **options):
    """The pipeline of a batch that has learnt, from its file; and what that batch then shows."""
    with make(env, 1, seed=1, **options) as batch:
        actions = actions_of(Pipeline.of(batch).action_space)
        of_batch(batch, actions)
        Pipeline.of(batch).save("pipeline.json")
        state = batch.state_dict()
    with make(env, 1, seed=5, statistics=state, training=False, **options) as batch:
        return Pipeline.load("pipeline.json"), actions, of_batch(batch, actions)


def bare(env, options):
    return env() if callable(env) else resolve(env).make(**options.get("env_kwargs", {}))


def wrappers_in(options):
    return {name: options[name] for name in ("wrapper", "outer_wrapper") if name in options}


def slow_ones_in_sweep(names):
    return [pytest.param(x, marks=[pytest.mark.sweep] * (x in ("doom", "retro"))) for x in names]


@both
@pytest.mark.parametrize("case", slow_ones_in_sweep(CASES))
def test_a_batch_and_one_env_show_the_bytes_of_training(make, case):
    env, options = CASES[case]
    pipeline, actions, expected = saved(make, env, **options)
    factory = {"env": env} if callable(env) else {}
    with pipeline.make(
        1 if case == "retro" else 2, seed=5, **factory, **wrappers_in(options)
    ) as batch:
        assert_same(of_batch(batch, actions), expected)
        assert Pipeline.of(batch) == pipeline
    with pipeline.wrap(bare(env, options), **wrappers_in(options)) as one:
        assert one.observation_space == pipeline.observation_space
        assert_same(of_env(one, actions)[0], expected)


def through(see, feed, starts):
    return [see.reset(*raw) if place in starts else see(*raw) for place, raw in enumerate(feed)]


@both
@pytest.mark.parametrize("case", slow_ones_in_sweep(name for name in CASES if name != "atari"))
def test_a_live_feed_shows_them_too(make, case):
    env, options = CASES[case]
    pipeline, actions, expected = saved(make, env, **options)
    skips = {
        "retro": lambda x: gym.wrappers.TimeLimit(fastwrap.StochasticFrameSkip(x, 4, 0.25), 9),
        "doom": lambda x: fastwrap.SkipWrapper(x, 3),
    }
    with closing(skips.get(case, gym.Wrapper)(bare(env, options))) as source:
        feed, starts = of_env(source, actions)
    see = pipeline.preprocessor(**wrappers_in(options))
    assert_same(through(see, [[raw] for raw in feed], starts), expected)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (fastwrap.make, {"fire_reset": False}),
        (same_step, {}),
        (same_step, {"pipeline": "cleanrl_atari", "fire_reset": False}),
    ],
)
@pytest.mark.parametrize("game", ["Seaquest", "MsPacman"])
def test_an_atari_feed_delivers_the_last_two_frames_of_each_skip(make, options, game):
    pipeline, actions, expected = saved(make, f"{game}NoFrameskip-v4", noop_max=0, **options)
    with gym.make(f"{game}NoFrameskip-v4") as env:
        feed = [[env.reset(seed=5)[0]]]
        feed += [[env.step(action)[0] for _ in range(4)][2:] for action in actions]
    assert_same(through(pipeline.preprocessor(), feed, {0}), expected)


def test_the_preprocessor_needs_no_simulator():
    with fastwrap.make("ALE/Pong-v5") as venv:
        Pipeline.of(venv).save("pipeline.json")
    script = """
        import sys
        import numpy as np
        import fastwrap
        see = fastwrap.Pipeline.load("pipeline.json").preprocessor()
        print(see.reset(np.zeros((210, 160, 3), np.uint8)).shape)
        print({"ale_py", "torch"} & set(sys.modules))
    """
    assert run_script(script) == "(4, 84, 84)\nset()\n"


def test_learn_leaves_all_that_an_evaluation_needs():
    with fastwrap.make("Pendulum-v1", 2, normalize=True, frame_stack=2, seed=0, **SHORT) as venv:
        model = fastwrap.sb3.learn(PPO("MlpPolicy", venv, n_steps=32, n_epochs=1), 64, "run")
        expected = fastwrap.evaluate(model, venv, seeds=range(4)).returns
    with Pipeline.load("run/pipeline.json").make(4) as venv:
        result = fastwrap.evaluate(PPO.load("run/model.zip"), venv, seeds=range(4))
    np.testing.assert_allclose(result.returns, expected, 1e-6)


@both
def test_settings_that_were_assigned_are_saved(make):
    with make("Pendulum-v1", normalize=True, clip_obs=5) as batch:
        batch.reset()
        batch.clip_obs, batch.norm_reward = 0.5, False
        pipeline = Pipeline.of(batch)
    with pipeline.make() as batch:
        state = batch.state_dict()
        assert (state["clip_obs"], state["norm_reward"], batch.training) == (0.5, False, False)


def test_a_game_is_made_again():
    with fastwrap.make(Relay, 2, agent_indicator=True, norm_obs=True) as venv:
        venv.reset()
        pipeline = Pipeline.of(venv)
    with pipeline.make(1, env=Relay) as venv:
        assert venv.reset().shape == (3, 7)
    with pytest.raises(TypeError, match="one agent"):
        pipeline.wrap(Relay())


def test_arguments_come_back_with_their_types_or_are_asked_for():
    def env(**arguments):
        counter = Counter()
        counter.arguments = arguments
        return counter

    plain = {"a": (1, [2.5, -np.inf]), "b": {3: "é", "float": None}, "c": {"tuple": 1}}
    with fastwrap.make(env, env_kwargs={**plain, "d": np.int8([1, 2]), "e": len}) as venv:
        Pipeline.of(venv).save("pipeline.json")
    json.loads(Path("pipeline.json").read_text(), parse_constant=pytest.fail)
    pipeline = Pipeline.load("pipeline.json")
    with pytest.raises(ValueError, match=r"builtins:len.*env_kwargs="):
        pipeline.make(env=env)
    with pipeline.make(env=env, env_kwargs={"e": 7}) as venv:
        assert_same(venv.get_attr("arguments")[0], {**plain, "d": np.int8([1, 2]), "e": 7})


@both
def test_what_is_missing_or_differs_is_named(make):
    with make(Counter, wrapper=halved) as batch:
        pipeline = Pipeline.of(batch)
    with pytest.raises(ValueError, match=r"envs:Counter.*env="):
        pipeline.make(wrapper=halved)
    for build in (partial(pipeline.make, env=Counter), partial(pipeline.wrap, Counter())):
        with pytest.raises(ValueError, match=r"halved.*wrapper="):
            build()
    with pytest.raises(ValueError, match=r"halved.*wrapper="):
        pipeline.preprocessor()
    with pytest.raises(ValueError, match=r"observation space was .*\(2,\).* is now .*\(4,\)"):
        pipeline.make(env="CartPole-v1", wrapper=halved)
    with pytest.raises(ValueError, match="env's observation space was"):
        pipeline.wrap(gym.make("CartPole-v1"), wrapper=halved)


def test_an_env_with_other_arguments_is_not_wrapped():
    with fastwrap.make("Pendulum-v1", env_kwargs={"g": 2.0}) as venv:
        pipeline = Pipeline.of(venv)
    with pytest.raises(ValueError, match=r"trained with g=2\.0"):
        pipeline.wrap(gym.make("Pendulum-v1"))
    with pytest.raises(ValueError, match="around it already"):
        pipeline.wrap(pipeline.wrap(gym.make("Pendulum-v1", g=2.0)))


@both
def test_another_game_and_frames_of_another_type_are_refused(make):
    with make("ALE/Pong-v5") as batch:
        pipeline = Pipeline.of(batch)
    with (
        gym.make("PongNoFrameskip-v4") as env,
        pytest.raises(ValueError, match="trained on ALE/Pong"),
    ):
        pipeline.wrap(env)
    for value in (0.5, 300):
        with pytest.raises(ValueError, match="expected raw of uint8"):
            pipeline.preprocessor().reset(np.full((210, 160, 3), value))


def test_a_feed_of_the_wrong_form_is_refused():
    with fastwrap.make(robot, pipeline="pixels") as venv:
        see = Pipeline.of(venv).preprocessor()
    raw = robot().reset(seed=0)[0]
    with pytest.raises(RuntimeError, match="call reset"):
        see(raw)
    with pytest.raises(ValueError, match=r"raw\['head'\] of uint8 \(24, 30, 3\); got float64"):
        see.reset(raw | {"head": raw["head"] / 255})
    with pytest.raises(ValueError, match=r"lacks the entry \['depth'\]"):
        see.reset({"head": raw["head"]})


def test_only_wrappers_that_watch_may_lie_around_the_batch():
    with fastwrap.make(Counter) as venv:
        assert Pipeline.of(fastwrap.VecCheckNan(venv)) == Pipeline.of(venv)
        for wrapper in (fastwrap.VecNormalize, partial(fastwrap.VecFrameStack, n_stack=2)):
            with pytest.raises(ValueError, match="lies around what make returned"):
                Pipeline.of(wrapper(venv))
    with pytest.raises(TypeError, match=r"what fastwrap\.make"):
        Pipeline.of(fastwrap.DummyVecEnv([Counter]))


FIXTURE = TESTS / "fixtures" / "pipeline-1.json"


def test_format_1_opens():
    see = Pipeline.load(FIXTURE).preprocessor()
    statistics = json.loads(FIXTURE.read_text())["statistics"]["obs_rms"]
    first = see.reset(np.add(statistics["mean"], np.sqrt(statistics["var"])))
    np.testing.assert_allclose(first, [0, 0, 0, 1, 1, 1], 1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:200], "cut short"),
        (lambda _: "[]", "no saved pipeline"),
        (lambda _: "[" * 100_000, "damaged"),
        (lambda text: text.replace('"pipeline_format": 1', '"pipeline_format": 2'), "format 2"),
        (lambda text: text.replace('"recipe"', '"recipes"'), "has no 'recipe'"),
        (lambda text: text.replace('"frame_stack"', '"frames"'), "no option 'frames'"),
        (lambda text: text.replace('"var"', '"variance"'), "statistics are damaged"),
        (lambda text: text.replace('"clip_obs": 10', '"clip_obs": 5', 1), "clip_obs disagrees"),
        (lambda text: text.replace('"zero"', '"reset"', 1), "conventions are not"),
        (lambda text: text.replace('"Box"', '"Bag"'), "is no space"),
        (
            lambda text: text.replace('"shape": [\n    6', '"shape": [99999, 99999'),
            "more than 67,108,864 numbers",
        ),
    ],
)
def test_a_damaged_or_newer_file_is_named(change, message):
    Path("other.json").write_text(change(FIXTURE.read_text()))
    with pytest.raises(ValueError, match=rf"other\.json.*{message}"):
        Pipeline.load("other.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_was_saved_again_on_windows_opens(encoding):
    Path("other.json").write_text(FIXTURE.read_text(), encoding, newline="\r\n")
    assert Pipeline.load("other.json") == Pipeline.load(FIXTURE)

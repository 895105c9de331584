"""The VecEnv surface, in this process and in workers."""

import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import fastwrap

from envs import Counter, Faulty, Random, Scripted, image_space, vector_space
from support import assert_same

pytestmark = pytest.mark.light

LAYOUTS = {
    "dummy": fastwrap.DummyVecEnv,
    "one each": fastwrap.SubprocVecEnv,
    "shared": partial(fastwrap.SubprocVecEnv, n_workers=1, caller_steps=True),
}


def counter(tag):
    return fastwrap.Monitor(Counter(tag=tag, render_mode="rgb_array"))


@pytest.fixture(scope="module", params=LAYOUTS)
def built(request):
    with LAYOUTS[request.param]([partial(counter, tag) for tag in range(3)]) as venv:
        yield venv


@pytest.fixture
def venv(built):
    built.reset()
    return built


def assert_in_step(venv, step):
    assert venv.step([0, 0, 0])[0].tolist() == [[tag, step] for tag in range(3)]


def test_seeds_and_options_serve_one_reset(venv):
    assert venv.seed(10) == [10, 11, 12]
    venv.set_options([{"a": 1}, {}, {"c": 3}])
    venv.reset()
    assert venv.get_attr("last_reset") == [(10, {"a": 1}), (11, None), (12, {"c": 3})]
    assert venv.reset_infos == [{"step": 0}] * 3
    venv.reset()
    assert venv.get_attr("last_reset") == [(None, None)] * 3


def test_attributes_and_methods(venv):
    assert venv.get_attr("tag", [2, 0, -1]) == [2, 0, 2]
    assert venv.env_method("add", 10, b=100, indices=np.int64(1)) == [111]
    assert venv.get_attr("tag", []) == []
    venv.set_attr("novel", 5, indices=[0, 1])
    assert venv.get_attr("novel", 1) == [5]
    assert venv.has_attr("add")
    assert not venv.has_attr("novel")
    assert venv.env_is_wrapped(fastwrap.Monitor) == [True] * 3
    assert venv.env_is_wrapped(gym.wrappers.TimeLimit, 0) == [False]


def test_rendering_is_tiled(venv):
    assert [image[0, 0, 0] for image in venv.get_images()] == [0, 1, 2]
    assert venv.render()[::15, ::21, 0].tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize(
    ("misuse", "error", "says"),
    [
        (lambda venv: venv.step([0]), ValueError, r"\(3,\).*\(1,\)"),
        (lambda venv: venv.step(np.zeros((3, 2))), ValueError, r"\(3, 2\)"),
        (lambda venv: venv.step(0), ValueError, "3 envs"),
        (lambda venv: venv.step_wait(), fastwrap.NotSteppingError, "step_async"),
        (lambda venv: venv.get_attr("absent"), AttributeError, "absent"),
        (lambda venv: venv.env_method("absent"), AttributeError, "absent"),
        (lambda venv: venv.env_method("add"), (TypeError, fastwrap.WorkerError), "argument"),
        (lambda venv: venv.get_attr("tag", 3), IndexError, "3 envs"),
        (lambda venv: venv.set_options([{}]), ValueError, "got 1"),
    ],
)
def test_misuse_changes_nothing(venv, misuse, error, says):
    assert_in_step(venv, 1)
    with pytest.raises(error, match=says):
        misuse(venv)
    assert_in_step(venv, 2)


def test_a_step_under_way(venv):
    venv.step_async([0, 0, 0])
    with pytest.raises(fastwrap.AlreadySteppingError):
        venv.step_async([0, 0, 0])
    assert venv.get_attr("t") == [1, 1, 1]
    assert venv.step_wait()[1].tolist() == [1, 1, 1]
    venv.step_async([0, 0, 0])
    assert venv.reset()[:, 1].tolist() == [0, 0, 0]
    assert_in_step(venv, 1)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_closing(layout):
    venv = fastwrap.VecMonitor(
        LAYOUTS[layout]([partial(Faulty, None, os.path.abspath(n)) for n in "ab"])
    )
    venv.close()
    venv.close()
    assert venv.closed
    assert sorted(os.listdir()) == ["a", "b"]
    for use in (venv.reset, lambda: venv.step([0, 0]), lambda: venv.get_attr("tag")):
        with pytest.raises(RuntimeError, match="closed"):
            use()


def test_stepping_before_the_first_reset_spoils_nothing():
    with fastwrap.SubprocVecEnv([partial(gym.make, "CartPole-v1")]) as venv:
        with pytest.raises(gym.error.ResetNeeded):
            venv.step([0])
        venv.reset()
        assert venv.step([0])[1].tolist() == [1]


def test_bad_batches_are_refused():
    one = Counter()
    with pytest.raises(ValueError, match="same env twice"):
        fastwrap.DummyVecEnv([lambda: one] * 2)
    with pytest.raises(ValueError, match="env 1 cannot share"):
        fastwrap.DummyVecEnv([Counter, partial(Random, vector_space())])
    with pytest.raises(TypeError, match="functions"):
        fastwrap.DummyVecEnv([one])
    with pytest.raises(ValueError, match="one or more"):
        fastwrap.SubprocVecEnv([])
    with pytest.raises(TypeError, match="same option"):
        fastwrap.SubprocVecEnv([Counter], "spawn", context="spawn")
    with pytest.raises(ValueError, match="every env in a worker"):
        fastwrap.SubprocVecEnv([Counter], timeout=1, caller_steps=True)
    with pytest.raises(TypeError, match="DummyVecEnv"):
        fastwrap.VecMonitor(one)


def test_a_wrong_shape_names_the_env():
    venv = fastwrap.DummyVecEnv([Faulty, partial(Faulty, "shape")])
    venv.reset()
    with pytest.raises(ValueError, match=r"env 1 .* \(1,\).* \(2,\)"):
        venv.step([3, 3])


def test_baselines_spellings():
    with fastwrap.ShmemVecEnv([Counter] * 4, None, "spawn", in_series=2) as venv:
        assert len(venv.remotes) == 2
    monitor = fastwrap.VecMonitor(fastwrap.DummyVecEnv([Counter]), keep_buf=2)
    stack = fastwrap.VecFrameStack(monitor, nstack=2)
    stack.reset()
    last = [stack.step([0])[0] for _ in range(10)][-1]
    assert np.array_equal(stack.stackedobs, last)
    assert (list(monitor.epret_buf), list(monitor.eplen_buf)) == ([6, 6], [3, 3])
    assert (stack.epcount, stack.eprets.tolist(), stack.eplens.tolist()) == (3, [1], [1])
    assert pickle.loads(pickle.dumps(fastwrap.CloudpickleWrapper(lambda: 4))).x() == 4


def test_mpi_variables_are_hidden_for_a_while(monkeypatch):
    ranks = {"PMI_RANK": "1", "OMPI_COMM_WORLD_RANK": "2"}
    for name, value in ranks.items():
        monkeypatch.setenv(name, value)
    with fastwrap.clear_mpi_env_vars():
        assert not ranks.keys() & os.environ.keys()
    assert {name: os.environ[name] for name in ranks} == ranks


def test_small_subclasses():
    class Ticks(fastwrap.VecEnv):
        closes = 0

        def reset(self):
            return np.zeros((2, 5))

        def step_async(self, actions):
            self.actions = actions

        def step_wait(self):
            infos = [{"terminal_observation": np.full(5, 3.0)}, {}]
            return np.ones((2, 5)), np.ones(2), np.array([True, False]), infos

        def close_extras(self):
            self.closes += 1

    class Summed(fastwrap.VecEnvObservationWrapper):
        def process(self, obs):
            return obs.sum(axis=1)

    with Summed(Ticks(2, vector_space(), spaces.Discrete(2)), spaces.Box(0, 99, ())) as venv:
        observations, _, _, infos = venv.step([0, 0])
    assert (observations.tolist(), infos[0]["terminal_observation"]) == ([5, 5], 15)
    assert venv.closes == 1


def test_attributes_are_found_inwards_unless_ambiguous():
    inner = fastwrap.VecNormalize(fastwrap.DummyVecEnv([Counter]), gamma=0.5)
    assert fastwrap.VecCheckNan(inner).gamma == 0.5
    outer = fastwrap.VecCheckNan(fastwrap.VecNormalize(inner))
    with pytest.raises(AttributeError, match="ambiguous"):
        _ = outer.gamma
    assert fastwrap.get_vec_normalize(outer) is outer.venv
    assert fastwrap.is_vecenv_wrapped(outer, fastwrap.VecNormalize)
    assert fastwrap.unwrap_vec_wrapper(outer, fastwrap.VecMonitor) is None
    assert fastwrap.get_render_func(outer)().shape == (15, 21, 3)


def test_a_copied_stack_goes_on_alike():
    base = fastwrap.DummyVecEnv([partial(Random, image_space())] * 2)
    venv = fastwrap.VecFrameStack(fastwrap.VecWarpFrame(fastwrap.VecMonitor(base), 8, 8), 3)
    venv.reset()
    venv.step([0, 0])
    twins = [copy.deepcopy(venv), pickle.loads(pickle.dumps(venv))]
    for _ in range(20):
        expected = venv.step([0, 0])
        for twin in twins:
            assert_same(twin.step([0, 0]), expected, ignore=["t"])


def test_threads_with_their_own_wrappers():
    def play(seed):
        base = fastwrap.DummyVecEnv([partial(Random, image_space(90, 70, 3))] * 4)
        venv = fastwrap.VecNormalize(fastwrap.VecFrameStack(fastwrap.VecWarpFrame(base, 60, 60), 4))
        venv.seed(seed)
        venv.reset()
        return [venv.step([0] * 4)[:3] for _ in range(30)]

    with ThreadPoolExecutor(2) as pool:
        assert_same(list(pool.map(play, [0, 10])), [play(0), play(10)])


def test_vec_monitor_sums_in_float64():
    venv = fastwrap.VecMonitor(
        fastwrap.DummyVecEnv([lambda: Scripted([[0.0]] * 502, [1e8] + [1] * 500)])
    )
    venv.reset()
    record = [venv.step([0])[3] for _ in range(501)][-1][0]["episode"]
    assert (record["r"], record["l"]) == (np.float32(1e8 + 500), 501)
    assert record["r"].dtype == np.float32


def test_check_nan_names_the_env_the_field_and_the_source():
    fns = [lambda: Scripted([[0.0]] * 3), lambda: Scripted([[0.0], [np.nan], [0.0]], [np.inf, 0])]
    venv = fastwrap.VecCheckNan(fastwrap.DummyVecEnv(fns), raise_exception=True)
    venv.reset()
    with pytest.raises(ValueError, match=r"nan in actions of env 0\. It came from the agent"):
        venv.step((np.nan, 0))
    with pytest.raises(
        ValueError, match=r"observations of env 1, inf in rewards of env 1.*environment"
    ):
        venv.step([0, 0])
    venv.raise_exception = False
    with pytest.warns(UserWarning, match="actions of env 1"):
        venv.step(np.array([0, np.inf]))


def test_a_reward_model_sees_true_next_observations():
    def model(observations, actions, following):
        return 100 * observations[:, 1] + 10 * following[:, 1] + actions

    venv = fastwrap.VecRewardModel(fastwrap.DummyVecEnv([Counter]), model)
    venv.reset()[:] = 9
    steps = [venv.step(np.array([2])) for _ in range(4)]
    assert [step[1][0] for step in steps] == [12, 122, 232, 12]
    assert [step[3][0]["original_reward"] for step in steps] == [1, 2, 3, 1]


def test_evaluate_is_even_raw_and_frozen():
    venv = fastwrap.VecNormalize(fastwrap.DummyVecEnv([partial(Counter, 1), partial(Counter, 4)]))
    venv.reset()
    result = fastwrap.evaluate(lambda observations: [0] * len(observations), venv, 5)
    assert sorted(zip(*result, strict=True)) == [(1, 1)] * 3 + [(10, 4)] * 2
    assert (result.mean, venv.training, venv.obs_rms.count) == (4.6, True, 2.0001)

    assert (
        fastwrap.evaluate(lambda _: np.zeros((2, 1), int), fastwrap.VecMonitor(venv), 2).mean == 5.5
    )

    class Model:
        def predict(self, observations):
            return [0, 0]

    assert fastwrap.evaluate(Model(), venv, 1).returns.tolist() == [1]


def test_printing_shows_layers_shapes_and_layout():
    with fastwrap.SubprocVecEnv([Counter] * 3, n_workers=2) as base:
        text = str(fastwrap.VecFrameStack(base, 4))
    assert text.splitlines() == [
        "VecFrameStack -> float32 (8,)",
        "  SubprocVecEnv -> float32 (2,)",
        "    3 env(s): 2 worker(s) with 1 or 2 each",
        "    <Counter instance>",
    ]


def test_infos_are_copied_once_however_many_envs_end(monkeypatch):
    copies = []
    counted = lambda items: copies.append(1) or list(items)  # noqa: E731
    monkeypatch.setattr(fastwrap._api.vec_env.base, "list", counted, raising=False)
    infos = [{"terminal_observation": 1}] * 9
    changed = fastwrap._api.vec_env.base.map_terminals(infos, np.ones(9, bool), lambda row, _: row)
    assert [info["terminal_observation"] for info in changed] == list(range(9))
    assert (copies, infos[8]) == ([1], {"terminal_observation": 1})


def test_nan_is_found_inside_a_dict():
    space = spaces.Dict(fine=vector_space(1), bad=vector_space(1))
    env = gym.wrappers.TransformObservation(
        Counter(), lambda _: {"fine": [0.0], "bad": [np.nan]}, space
    )
    venv = fastwrap.VecCheckNan(fastwrap.DummyVecEnv([lambda: env]), raise_exception=True)
    with pytest.raises(ValueError, match=r"\.bad") as caught:
        venv.reset()
    assert "fine" not in str(caught.value)

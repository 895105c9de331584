"""An env behaves the same in whichever process it runs."""

import enum
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import vector

from envs import Counter, Random, Scripted, vector_space
from support import assert_same, run_script

pytestmark = pytest.mark.light

METHODS = [*multiprocessing.get_all_start_methods(), "fresh"]
LAYOUTS = [fastwrap.DummyVecEnv, partial(fastwrap.SubprocVecEnv, n_workers=1, caller_steps=True)]

SCRIPTS_CLASSES = """
    import dataclasses, enum, sys
    import gymnasium as gym, fastwrap, envs
    LEVEL = 1
    class Colour(enum.Enum):
        RED = 1
    class Late(enum.Enum):
        ONE = 1
    @dataclasses.dataclass
    class Note:
        text: str
        made = 0
        def level(self):
            return LEVEL
    class Oops(Exception): ...
    class Moves(gym.spaces.Discrete): ...
    class Mine(envs.Counter):
        def __init__(self):
            super().__init__()
            self.action_space = Moves(4)
        def step(self, action):
            Note.made += 100
            return *super().step(action)[:4], {"colour": Colour.RED, "note": Note("hi")}
        def is_red(self, colour):
            return colour is Colour.RED
        def fail(self):
            raise Oops
    if __name__ == "__main__":
        with fastwrap.SubprocVecEnv([Mine], sys.argv[1]) as venv:
            LEVEL, Note.made, method = 2, 5, Note.level
            venv.reset()
            info = venv.step([0])[3][0]
            assert info["colour"] is Colour.RED and info["note"] == Note("hi")
            assert (Note.made, info["note"].level(), Note.level) == (5, 2, method)
            assert type(venv.action_space) is Moves
            assert venv.env_method("is_red", Colour.RED) == [True]
            class Later:
                count = 0
            venv.set_attr("late", (Late.ONE, Later()))
            Later.count = 7
            one, later = venv.get_attr("late")[0]
            assert one is Late.ONE and type(later) is Later and Later.count == 7
            try:
                venv.env_method("fail")
            except fastwrap.WorkerError as error:
                print(type(error.__cause__) is Oops)
"""


@pytest.mark.parametrize("method", METHODS)
def test_a_scripts_classes_cross_as_themselves_and_stay_untouched(method):
    assert run_script(SCRIPTS_CLASSES, method) == "True\n"


@pytest.mark.parametrize("method", [METHODS[0], "fresh"])
def test_a_functions_own_class_crosses_as_itself(method):
    colour = enum.Enum("Colour", "RED")

    class Mine(Counter):
        def answer(self):
            return colour.RED

    with fastwrap.SubprocVecEnv([Mine], method) as venv:
        assert venv.env_method("answer") == [colour.RED]


class Tangled(Counter):
    def step(self, action):
        knots = [{} for _ in range(12)]
        for knot in knots:
            knot.update(enumerate(knots))
        return *super().step(action)[:4], {"knot": knots[0]}


@pytest.mark.parametrize("cls", [*LAYOUTS, vector.AsyncVectorEnv])
def test_cycles_in_an_info_are_kept(cls):
    with cls([Tangled] * 2) as env:
        env.reset()
        infos = env.step([0, 0])[-1]
    first, second = infos["knot"] if isinstance(infos, dict) else [i["knot"] for i in infos]
    assert first is first[0] is first[11][5][0] is not second


def test_envs_in_one_worker_get_their_own_copies_of_a_value():
    with fastwrap.SubprocVecEnv([Counter] * 2, n_workers=1) as venv:
        venv.set_attr("_info", {})
        venv.env_method("reset", indices=0)
        assert venv.get_attr("_info") == [{"step": 0}, {}]


def test_a_worker_knows_the_ids_that_the_script_has_registered(tmp_path):
    (tmp_path / "their_envs.py").write_text(
        "import gymnasium, envs\n"
        "class Road(envs.Counter): ...\n"
        "gymnasium.register('their/Road-v0', 'their_envs:Road', kwargs={'tag': 4})\n"
    )
    source = """
        import their_envs, envs, fastwrap, gymnasium as gym
        gym.logger.min_level = gym.logger.ERROR
        class Mine(envs.Counter): ...
        gym.register("Mine-v0", "__main__:Mine", kwargs={"tag": 5})
        for name in ("their/Road-v0", "Mine"):
            with fastwrap.make(lambda: gym.make(name), 2, n_workers=1, pipeline="raw") as venv:
                print(venv.reset()[:, 0])
        try:
            fastwrap.make(lambda: gym.make("Absent-v0"), 2, n_workers=1)
        except fastwrap.WorkerError as error:
            print(type(error.__cause__).__name__)
    """
    assert run_script(source) == "[4. 4.]\n[5. 5.]\nNameNotFound\n"


def test_two_threads_may_make_envs_at_once():
    script, seen = sys.modules["__main__"], []

    class Watchful:
        def __reduce__(self):  # Called in the middle of starting a worker.
            seen.append(sys.modules["__main__"])
            return int, (3,)

    def first_observation(_):
        with fastwrap.make(partial(Counter, Watchful()), 2, n_workers=2, pipeline="raw") as venv:
            return venv.reset().tolist()

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(first_observation, range(2))) == [[[0, 0]] * 2] * 2
    assert [*seen, sys.modules["__main__"]] == [script] * 5


@pytest.mark.parametrize("cls", [*LAYOUTS, vector.SyncVectorEnv])
@pytest.mark.parametrize(
    ("space", "actions"),
    [
        (spaces.Discrete(3), [1, 2]),
        (spaces.Discrete(3), np.int8([1, 2])),
        (vector_space(2), [[0.1, 0.2], [0.3, 0.4]]),
        (vector_space(2), [np.float16([1, 2]), np.float64([3, 4])]),
    ],
)
def test_an_action_arrives_as_it_was_given(cls, space, actions):
    with cls([partial(Random, vector_space(), space)] * 2) as env:
        env.reset()
        env.step(actions)
        arrived = env.get_attr("last_action")
    assert [type(each) for each in arrived] == [type(each) for each in actions]
    assert_same(list(arrived), list(actions))


class Demanding(Counter):
    def reset(self, seed, options):
        return super().reset(seed=seed, options=options)


class Plain(Counter):
    def reset(self):
        return super().reset()


def test_reset_gets_the_peers_keywords_if_it_takes_them():
    assert vector.SyncVectorEnv([Demanding, Plain]).reset()[0].shape == (2, 2)
    assert fastwrap.DummyVecEnv([lambda: fastwrap.Monitor(Plain())]).reset().shape == (1, 2)


class Ending(Counter):
    def __init__(self, space, first, last, reward=0.0):
        super().__init__()
        self.observation_space, self.first, self.last, self.reward = space, first, last, reward

    def reset(self, **keywords):
        return self.first, {}

    def step(self, action):
        return self.last, self.reward, True, False, {}


@pytest.mark.parametrize("cls", LAYOUTS)
@pytest.mark.parametrize(
    ("space", "last", "expected"),
    [
        (spaces.Discrete(3), 2, 2),
        (vector_space(1), np.array([0.1]), np.array([0.1])),
        (vector_space(1), [0.5], np.float32([0.5])),
        (vector_space(1), 0.5, np.float32([0.5])),
        (vector_space(1), None, None),
    ],
)
def test_a_final_observation_keeps_its_type(cls, space, last, expected):
    with cls([partial(Ending, space, 1, last)] * 2) as venv:
        assert venv.reset().shape == (2, *space.shape)
        finals = [info["terminal_observation"] for info in venv.step([0, 0])[3]]
    assert [type(final) for final in finals] == [type(expected)] * 2
    assert_same(finals, [expected] * 2)


def test_a_reward_for_each_agent_comes_from_workers():
    fns = [partial(Ending, spaces.Discrete(3), 1, 2, [tag, 5.0]) for tag in range(3)]
    with fastwrap.SubprocVecEnv(fns, n_workers=1) as venv:
        venv.reset()
        assert venv.step([0] * 3)[1].tolist() == [[0, 5], [1, 5], [2, 5]]


@pytest.mark.parametrize("cls", LAYOUTS)
@pytest.mark.parametrize(
    ("reward", "info", "says"),
    [(None, {}, "a reward must be a number; got None"), (0, None, "an info must be a dict; got N")],
)
def test_a_result_of_the_wrong_type_is_named(cls, reward, info, says):
    class Careless(Counter):
        def step(self, action):
            return super().step(action)[0], reward, False, False, info

    with cls([Careless] * 2) as venv:
        venv.reset()
        with pytest.raises((TypeError, fastwrap.WorkerError), match=says):
            venv.step([0, 0])


def test_a_fraction_in_an_integer_space_is_gymnasiums_error():
    def batch(value):
        return vector.SyncVectorEnv([partial(Scripted, [[value]], space=vector_space(1, np.int32))])

    assert batch(2.0).reset()[0].tolist() == [[2]]
    with pytest.raises(TypeError, match=r"env 0 .* fractions"):
        batch(0.5).reset()


@pytest.mark.parametrize("cls", [fastwrap.DummyVecEnv, vector.SyncVectorEnv])
def test_the_list_of_envs_can_be_assigned(cls):
    batch = cls([Counter] * 2)
    batch.envs = [gym.Wrapper(Counter(tag=7)), batch.envs[1]]
    assert list(batch.get_attr("tag")) == [7, 0]
    with pytest.raises(ValueError, match="expected 2 envs"):
        batch.envs = []


def test_workers_are_closed_even_if_the_callers_own_env_fails_to_close():
    class Stubborn(Counter):
        def close(self):
            raise OSError("will not close")

    venv = fastwrap.SubprocVecEnv([Counter, Stubborn], n_workers=1, caller_steps=True)
    before = multiprocessing.active_children()
    with pytest.raises(OSError, match="will not close"):
        venv.close()
    assert len(multiprocessing.active_children()) == len(before) - 1

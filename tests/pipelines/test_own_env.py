"""A user's own env is the env that was asked for, in every layout."""

import importlib
import json
import multiprocessing
import os
import random
import subprocess
import sys
import textwrap
import threading
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv

import fastwrap
from fastwrap import vector
from fastwrap._engine.workers import program

from envs import Counter, Levelled
from support import assert_same, run_python, run_script, script_environment

pytestmark = pytest.mark.light

METHODS = [*multiprocessing.get_all_start_methods(), "fresh"]
QUICK = {"start_method": METHODS[0]}
make = partial(fastwrap.make, pipeline="raw")

CONFIG = """
import dataclasses, threading, types
import numpy as np

@dataclasses.dataclass(eq=False)
class Level:
    size: int = 1

reward = _private = 1
TABLE, WEIGHTS = {"a": [1]}, np.ones(3)
EASY, HARD = Level(), Level(2)
LEVELS, current = [EASY, HARD], EASY
GUARDED = types.SimpleNamespace(lock=threading.Lock(), size=1)
connection = None

def shape(x):
    return x

def size(level=EASY):
    return level.size
"""

ENV = """
import random
from random import gauss
import gymnasium as gym, numpy as np
from numpy.random import standard_normal
import config
from config import TABLE
from os import environ
{at_import}

class Base(gym.Env):
    bonus = 1
    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float64)

    @property
    def penalty(self):
        return 1

class Env(Base):
    def __init__(self):
        self.born = {in_constructor}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.start, self.t = {in_reset}, 0
        return np.array([self.born, self.start, 0.0]), {{}}

    def step(self, action):
        self.t += 1
        value = {in_step}
        return np.array([self.born, self.start, value]), value, self.t == 3, False, {{}}
"""

#: An expression that an env reads, and a statement by which the script makes it 5.
SETTINGS = [
    ("config.reward", "config.reward = 5"),
    ("config._private", "config._private = 5"),
    ("TABLE['a'][-1]", "config.TABLE['a'].append(5)"),
    ("config.WEIGHTS[1]", "config.WEIGHTS[1] = 5"),
    ("config.size() * (config.LEVELS[0] is config.EASY)", "config.EASY.size = 5"),
    ("5 * config.LEVELS.index(config.current)", "config.current = config.HARD"),
    ("config.GUARDED.size", "config.GUARDED.size = 5"),
    ("config.shape(1)", "config.shape = lambda x: 5 * x"),
    ("getattr(config, 'added', 0)", "config.added = 5"),
    ("self.bonus", "own.Base.bonus = 5"),
    ("self.penalty", "own.Base.penalty = property(lambda _: 5)"),
    ("__import__('late').depth", "__import__('late').depth = 5"),
    ("__import__('physics').PARAMETERS['g']", "__import__('physics').PARAMETERS['g'] = 5"),
    ("__import__('physics').Body.mass", "__import__('physics').Body.mass = 5"),
    (
        "int(environ['DEPTH']) * (environ is __import__('os').environ)",
        "__import__('os').environ['DEPTH'] = '5'",
    ),
    ("gym.spec('Acrobot-v1').max_episode_steps", "gym.spec('Acrobot-v1').max_episode_steps = 5"),
]
DRAWS = [
    "np.random.random()",
    "standard_normal()",
    "np.random.binomial(90, 0.5)",
    "random.random()",
    "gauss(0, 1)",
    "__import__('seeding').draw()",
]
SEEDS_AT_IMPORT = "np.random.seed(7); random.seed(7)"


def write_env(in_step="0", in_reset="0", in_constructor="0", at_import=""):
    Path("config.py").write_text(CONFIG)
    Path("own.py").write_text(ENV.format(**locals()))
    Path("late.py").write_text("depth = 1")
    Path("seeding.py").write_text(
        f"import random, numpy as np\n{SEEDS_AT_IMPORT}\ndraw = np.random.rand"
    )
    Path("site-packages").mkdir(exist_ok=True)
    Path("site-packages/physics.py").write_text("PARAMETERS = {'g': 1}\nclass Body: mass = 1")


@pytest.fixture
def own(monkeypatch, tmp_path):
    """A function that writes an env's module, and imports it."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    monkeypatch.setenv("DEPTH", "1")
    monkeypatch.setattr(gym.spec("Acrobot-v1"), "max_episode_steps", 1)

    def load(*arguments, **keywords):
        write_env(*arguments, **keywords)
        importlib.invalidate_caches()
        return importlib.import_module("own")

    yield load
    for name in ("own", "config", "late", "physics", "seeding", "tools", "tools.png"):
        sys.modules.pop(name, None)


def change(module, statements):
    exec("\n".join(statements), {"own": module, "config": module.config, "gym": gym})


def play(venv, steps=7):
    return np.array([venv.step([0] * venv.num_envs)[0] for _ in range(steps)])


def played(venv):
    with venv:
        return np.concatenate([[venv.reset()], play(venv)])


GENERATED = """
import sys
sys.path.append("site-packages")
import gymnasium as gym, numpy as np, fastwrap, config, own

def run(**layout):
    with fastwrap.make(own.Env, 3, seed=4, pipeline="raw", **layout) as venv:
        return np.array([venv.reset(), *(venv.step([0] * 3)[0] for _ in range(7))]).tobytes()

if __name__ == "__main__":
{changes}
    in_workers = [run(**layout) for layout in {layouts}]
    assert in_workers == [run(n_workers=0)] * len(in_workers)
"""


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.sweep) for n in range(1, 9))]
)
def test_every_layout_and_start_method_gives_the_same_bytes(seed):
    rng = random.Random(seed)
    reads, changes = zip(*rng.sample(SETTINGS, 9), strict=True)
    terms = [[*reads[place::3], *rng.sample(DRAWS, rng.randint(1, 4))] for place in range(3)]
    sums = (" + ".join(f"{rng.random()} * {term}" for term in each) for each in terms)
    write_env(*sums, at_import=rng.choice(["", SEEDS_AT_IMPORT]))
    counts = rng.sample([1, 2, None, "auto"], len(METHODS))
    layouts = [{"n_workers": n, "start_method": x} for n, x in zip(counts, METHODS, strict=True)]
    run_script(
        GENERATED.format(changes=textwrap.indent("\n".join(changes), "    "), layouts=layouts)
    )


@pytest.mark.filterwarnings("ignore:replacing a worker")
def test_a_worker_and_its_replacement_see_the_program_as_it_stood_at_make(own):
    reads, changes = zip(*SETTINGS, strict=True)
    module = own()
    Path("own.py").write_text(
        Path("own.py").read_text() + f"    def look(self): return [{', '.join(reads)}]\n"
        "    def pid(self): return __import__('os').getpid()"
    )
    change(module := importlib.reload(module), changes)
    with make(module.Env, restart=1) as venv:
        venv.reset()
        change(module, [each.replace("5", "6") for each in changes])
        assert venv.env_method("look") == [[5] * len(reads)]
        os.kill(venv.env_method("pid")[0], 9)
        venv.step([0])
        assert venv.env_method("look") == [[5] * len(reads)]


@pytest.mark.parametrize(("options", "expected"), [({}, 1), ({"n_workers": 0}, 5)])
@pytest.mark.default_layout
def test_a_later_change_reaches_all_envs_or_none(own, options, expected):
    module = own("config.reward")
    with make(module.Env, 4, **options) as venv:
        venv.reset()
        module.config.reward = 5
        assert venv.step([0] * 4)[1].tolist() == [expected] * 4


def test_a_setting_counts_for_the_imports_that_follow_it(own):
    write_env()
    importlib.invalidate_caches()
    importlib.import_module("config").reward = 5
    module = own("config.reward", at_import="assert config.reward == 5")
    assert played(make(module.Env, n_workers=1))[1, 0, 2] == 5


def test_a_method_that_the_script_wraps_is_wrapped_in_workers():
    write_env("1")
    script = """
        import functools, fastwrap, own
        original = own.Env.step
        @functools.wraps(original)
        def step(self, action):
            observation, reward, *rest = original(self, action)
            return observation, 5 * reward, *rest
        own.Env.step = step
        with fastwrap.make(own.Env, n_workers=1, pipeline="raw") as venv:
            venv.reset()
            print(venv.step([0])[1])
    """
    assert run_script(script) == "[5.]\n"


@pytest.mark.default_layout
def test_what_cannot_be_sent_is_named(own):
    module = own()
    module.config.connection = threading.Lock()
    with pytest.raises(fastwrap.WorkerError, match=r"config\.connection is a _thread.*n_workers=0"):
        make(module.Env, 2)
    make(Counter, n_workers=1).close()  # It does not import that module.


def test_a_program_that_has_changed_nothing_is_left_as_it_is(own):
    own(at_import="NAMES, MISSING = set('abcdefgh'), float('nan')")
    command = "from fastwrap._engine.workers.program import report_changes; report_changes('own')"
    arguments = {"input": program.pack(), "env": script_environment()}
    changes = json.loads(subprocess.check_output([sys.executable, "-c", command], **arguments))
    assert changes["own"] == changes["config"] == changes["numpy"] == []


def test_a_librarys_table_of_plug_ins_comes_with_the_plug_ins(own):
    module = own("len([__import__('tools').LOADERS[name] for name in __import__('tools').NAMES])")
    Path("site-packages/tools").mkdir()
    Path("site-packages/tools/__init__.py").write_text("NAMES, LOADERS = [], {}")
    Path("site-packages/tools/png.py").write_text(
        "import tools; tools.NAMES.append('png'); tools.LOADERS['png'] = print"
    )
    importlib.invalidate_caches()
    importlib.import_module("tools.png")
    assert played(make(module.Env, n_workers=1))[1, 0, 2] == 1


def test_a_value_from_a_workers_own_variable_is_no_change_of_the_scripts(own):
    module = own("DEPTH + config.reward", at_import="import os; DEPTH = int(os.environ['DEPTH'])")
    module.config.reward = 5
    venv = make(module.Env, 2, n_workers=2, worker_env=lambda index: {"DEPTH": str(1 + 9 * index)})
    assert played(venv)[1, :, 2].tolist() == [6, 15]


def test_workers_keep_their_own_generator_if_a_module_leaves_it_unseeded(own):
    module = own("RNG.random()", at_import="RNG = np.random.default_rng()")
    assert len(set(played(make(module.Env, 2, n_workers=2))[1, :, 2])) == 2


@pytest.mark.default_layout
@pytest.mark.parametrize("cls", [np.random.default_rng, np.random.RandomState, random.Random])
def test_envs_that_share_a_generator_go_on_sharing_it(cls):
    class Drawing(Counter):
        def __init__(self, rng):
            super().__init__()
            self.drawn, self.pid = rng.random(), os.getpid()

    with make(Drawing, 4, env_kwargs={"rng": cls(0)}) as venv:
        reference = cls(0)
        assert venv.get_attr("drawn") == [reference.random() for _ in range(4)]
    with make(Drawing, env_kwargs=[{"rng": cls(seed)} for seed in range(2)]) as venv:
        assert os.getpid() not in venv.get_attr("pid")


def test_an_action_space_of_the_class_is_each_envs_own(own):
    module = own("sum(self.action_space.sample() << bit for bit in range(30))")
    before = dict(vars(module.Env.action_space))
    here, apart = (played(make(module.Env, 2, seed=0, n_workers=n, **QUICK)) for n in (0, 2))
    assert_same(here, apart)
    assert vars(module.Env.action_space) == before


def test_a_module_that_makes_its_own_envs_as_it_is_imported_is_told_to_add_a_guard():
    # The variable bounds the chain of workers, should the test fail.
    Path("eager.py").write_text(
        "import os, fastwrap, envs\n"
        "class Env(envs.Counter): pass\n"
        "os.environ['NESTED'] = os.environ.get('NESTED', '') + 'x'\n"
        "if len(os.environ['NESTED']) < 4: fastwrap.make(Env, n_workers=1, pipeline='raw')"
    )
    script = "try: import eager\nexcept Exception as error: print(error)"
    assert "if __name__ == '__main__'" in run_script(script)


@pytest.mark.default_layout
def test_a_known_env_with_a_replaced_constructor_is_the_users(monkeypatch):
    constructor = CartPoleEnv.__init__

    def noting(self, render_mode=None):
        constructor(self)
        self.drawn = np.random.random()

    monkeypatch.setattr(CartPoleEnv, "__init__", noting)
    with make("CartPole-v1", seed=3) as venv:
        assert venv.get_attr("drawn") == [np.random.RandomState(3).random()]


@pytest.mark.default_layout
def test_no_extra_env_is_made(own):
    module = own(in_constructor="open('licences', 'ab', 0).write(b'x')")
    make(module.Env, 8).close()
    assert Path("licences").read_bytes() == b"x" * 8


@pytest.mark.parametrize("make", [make, partial(vector.make, pipeline="raw")])
def test_set_attr_reaches_the_layer_that_has_the_attribute(make):
    with make(Levelled, wrapper=gym.Wrapper, n_workers=0) as venv:
        venv.set_attr("level", 4)
        venv.set_attr("new", 1)
        (env,) = venv.get_attr("unwrapped")
        assert (env.level, env.new) == (4, 1)


def test_metadata_may_be_none():
    class Bare(Counter):
        metadata = None

    for build in (fastwrap.make, vector.make):
        with build(Bare, 2, n_workers=0) as venv:
            venv.reset()
            venv.step([0, 0])


@pytest.fixture
def drawing(own):
    draw = "standard_normal() + gauss(0, 1)"
    return own(draw, draw, draw, SEEDS_AT_IMPORT).Env


def draws(seed, count):
    numpy, python = np.random.RandomState(seed), random.Random(seed)
    return [numpy.standard_normal() + python.gauss(0, 1) for _ in range(count)]


@pytest.mark.parametrize("seed", [3, None])
def test_each_env_has_its_own_streams_and_the_learners_are_untouched(drawing, seed):
    np.random.seed(1), random.seed(1)
    learners = [np.random.standard_normal() + random.gauss(0, 1)]
    with make(drawing, 2, seed=seed, n_workers=0) as venv:
        first = venv.reset()
        learners.append(np.random.standard_normal() + random.gauss(0, 1))
        venv.seed(8)
        again, later = venv.reset(), play(venv, 2)
    assert [*learners, np.random.standard_normal() + random.gauss(0, 1)] == draws(1, 3)
    assert first[0, 0] != first[1, 0]
    for env in range(2):
        assert seed is None or first[env, :2].tolist() == draws(seed + env, 1) * 2
        assert [again[env, 1], *later[:, env, 2]] == draws(8 + env, 3)


def test_a_class_of_the_scripts_draws_from_its_streams_too(drawing):
    script = Path("own.py").read_text() + textwrap.dedent("""
        import fastwrap
        with fastwrap.make(Env, 2, seed=3, pipeline="raw") as venv:
            print(venv.reset()[:, 1].tolist())
    """)
    assert run_script(script) == f"{draws(3, 1) + draws(4, 1)}\n"


def test_envs_differ_though_their_module_seeds_at_import(drawing):
    observations = played(make(drawing, 2, n_workers=None))
    assert (observations[1, 0] != observations[1, 1]).all()


def test_the_drop_in_classes_share_the_learners_streams(drawing):
    venv = fastwrap.DummyVecEnv([drawing] * 2)
    np.random.seed(1), random.seed(1)
    assert venv.reset()[:, 1].tolist() == draws(1, 2)


def test_a_snapshot_holds_the_streams(drawing):
    with make(drawing, 3, n_workers=0) as venv, make(drawing, 3, n_workers=2, **QUICK) as other:
        venv.reset()
        play(venv, 2)
        fastwrap.restore(other, fastwrap.snapshot(venv))
        assert_same(play(other), play(venv))


@pytest.mark.default_layout
def test_seeds_give_the_same_returns_on_any_number_of_envs(drawing):
    def returns(count):
        with make(drawing, count, **QUICK) as venv:
            return fastwrap.evaluate(lambda _: [0] * count, venv, seeds=range(6)).returns.tolist()

    assert returns(1) == returns(4)


def test_batches_in_two_threads_leave_the_learners_streams_alone():
    turns = threading.Barrier(2)

    class Waiting(Counter):
        def step(self, action):
            turns.wait(30)
            return super().step(action)

    np.random.seed(1)
    threads = [threading.Thread(target=played, args=[make(Waiting)]) for _ in range(2)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert np.random.random() == np.random.RandomState(1).random()


def test_the_check_names_what_envs_in_one_worker_write_to():
    write_env("config.TABLE['a'].append(0) or len(config.TABLE['a'])")
    Path("own.py").write_text(Path("own.py").read_text() + "gym.register('Own-v0', Env)")
    result = run_python("-m", "fastwrap", "check", "own:Own-v0", env=script_environment())
    assert result.returncode == 1
    for words in ("at step 1, observation differs", "config.TABLE", "n_workers=None"):
        assert words in result.stderr

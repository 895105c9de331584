"""The tests of ``fastwrap.jax``. test_jax.py runs them."""

from functools import partial

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import fastwrap
from fastwrap import vector
from fastwrap.jax import xla

from envs import Counter, Faulty, Random, Scripted, image_space, vector_space
from support import assert_same

MIXED = spaces.Dict(image=image_space(), joints=vector_space(dtype=np.float64))


@pytest.fixture(autouse=True, params=["cpu", "gpu"])
def _each_callback(request, monkeypatch):
    """The callback that is chosen for a GPU runs on the CPU too."""
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)


def narrowed(value):
    """In the dtypes that JAX has by default."""
    return jax.tree.map(lambda x: np.asarray(jnp.asarray(x)), value)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_scan_equals_a_loop(mode):
    fns = [partial(Random, MIXED, spaces.Dict(move=spaces.Discrete(3), force=vector_space(2)))] * 3
    ours, plain = (
        vector.RecordEpisodeStatistics(vector.SyncVectorEnv(fns, autoreset_mode=mode))
        for _ in range(2)
    )
    ours.reset(seed=0), plain.reset(seed=0)
    actions = [plain.action_space.sample() for _ in range(40)]
    handle, _, _, step = xla(ours)
    _, results = jax.lax.scan(step, handle, jax.tree.map(lambda *x: np.stack(x), *actions))
    for t, each in enumerate(actions):
        *expected, infos = plain.step(each)
        finals = jax.tree.map(np.copy, expected[0])
        for row in np.flatnonzero(infos.get("_final_obs", [])):
            for key in MIXED:
                finals[key][row] = infos["final_obs"][row][key]
        record = infos.get("episode", {"r": np.zeros(3), "l": np.zeros(3, int)})
        fixed = {
            "final_obs": finals,
            "env_id": np.arange(3),
            "episode": {"r": record["r"], "l": record["l"]},
            "_episode": infos.get("_episode", np.zeros(3, bool)),
        }
        got = jax.tree.map(lambda x, t=t: np.asarray(x)[t], results)
        assert_same(got, narrowed((*expected, fixed)))
    assert results[4]["_episode"].sum() > 5
    arrived = (list(env.unwrapped.get_attr("last_action")) for env in (ours, plain))
    assert_same(*arrived, dtypes=False)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_the_records_of_a_monitor_in_each_env_arrive(mode):
    options = {"autoreset_mode": mode, "log_dir": "logs", "n_workers": 0}
    with vector.make(Counter, 2, pipeline="raw", **options) as env:
        env.reset()
        handle, _, _, step = xla(env)
        *_, infos = jax.lax.scan(step, handle, np.zeros((3, 2), int))[1]
    assert infos["_episode"].tolist() == [[False] * 2] * 2 + [[True] * 2]
    assert (infos["episode"]["r"][2].tolist(), infos["episode"]["l"][2].tolist()) == (
        [6, 6],
        [3, 3],
    )


def test_each_call_runs_once_and_in_order_though_its_results_are_unused():
    class Diary(Counter):
        def step(self, action):
            taken.append(int(action))
            return super().step(action)

    taken, env = [], vector.SyncVectorEnv([partial(Diary, 99)])
    env.reset()
    handle, recv, send, step = xla(env)

    @jax.jit
    def play(handle):
        for action in (3, 3, 1):
            handle, _ = step(handle, jnp.array([action]))
        handle, _ = recv(send(handle, jnp.array([2]), jnp.array([0])))
        jax.lax.scan(lambda h, a: (step(h, a)[0], None), handle, jnp.array([[0], [1]]))

    play(handle), play(handle)
    jax.effects_barrier()
    assert taken == [3, 3, 1, 2, 0, 1] * 2
    assert "episode" not in step(handle, np.zeros(1, int))[1][4]  # It has no monitor.


def test_half_batches_are_stepped_as_in_envpool():
    fns = [partial(Counter, 99, tag) for tag in range(4)]
    with vector.AsyncVectorEnv(fns, context="fresh", n_workers=2, batch_size=2) as env:
        env.async_reset()
        handle, recv, send, _ = xla(env)

        def turn(handle, _):
            handle, (observations, *_, infos) = recv(handle)
            return send(handle, infos["env_id"], infos["env_id"]), (observations, infos["env_id"])

        observations, ids = map(np.asarray, jax.lax.scan(turn, handle, length=20)[1])
        for tag in set(ids.ravel()):
            assert observations[ids == tag].tolist() == [
                [tag, t] for t in range((ids == tag).sum())
            ]
            assert env.get_attr("last_action")[tag] == tag


@pytest.mark.parametrize(("fault", "cause"), [("raise", "ValueError: boom"), ("kill", "SIGKILL")])
def test_a_failure_of_a_worker_is_an_error_with_its_cause(fault, cause):
    with vector.AsyncVectorEnv([partial(Faulty, fault)], context="fresh") as env:
        env.reset()
        handle, _, _, step = xla(env)
        with pytest.raises(jax.errors.JaxRuntimeError, match=cause):
            jax.block_until_ready(jax.lax.scan(step, handle, np.array([[0], [3], [0]])))


def test_what_cannot_work_is_refused():
    with pytest.raises(TypeError, match="from_vec_env"):
        xla(fastwrap.DummyVecEnv([Counter]))
    with pytest.raises(TypeError, match="Text"):
        xla(vector.SyncVectorEnv([partial(Random, spaces.Text(4))]))
    with pytest.raises(ValueError, match="autoreset_mode"):
        xla(vector.SyncVectorEnv([Counter], autoreset_mode="Disabled"))
    env, actions = gym.vector.SyncVectorEnv([Counter] * 2), np.zeros(2, int)
    env.reset()
    handle, recv, send, _ = xla(env)
    for call, advice in [
        (lambda: recv(handle), "call send first"),
        (lambda: send(handle, actions, np.array([1, 0])), "all envs in order"),
        (lambda: send(send(handle, actions), actions), "call recv first"),
    ]:
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=advice):
            jax.block_until_ready(call())


def test_a_whole_number_that_does_not_fit_is_refused():
    space = gym.spaces.Box(0, 2**62, (1,), np.int64)
    with fastwrap.vector.SyncVectorEnv([lambda: Scripted([[0], [7], [2**40]], None, space)]) as env:
        env.reset()
        handle, _, _, step = xla(env)
        handle, (observations, *_) = step(handle, np.zeros(1, int))
        assert observations.tolist() == [[7]]
        with pytest.raises(Exception, match="jax_enable_x64"):
            jax.block_until_ready(step(handle, np.zeros(1, int)))

"""PPO in JAX, with the rollout and the update in one jit. It learns CartPole in under a minute.

Usage: python jax_ppo.py [ENV_ID] [STEPS], as in `ALE/Pong-v5 10000000` or `Hopper-v5 1000000`.
It needs optax.
"""

import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from gymnasium import spaces

import fastwrap.jax
import fastwrap.vector

ENV_ID = sys.argv[1] if len(sys.argv) > 1 else "CartPole-v1"
STEPS = int(sys.argv[2]) if len(sys.argv) > 2 else 300_000
ENVS, HORIZON, EPOCHS, MINIBATCHES = 16, min(128, STEPS // 16), 4, 4
GAMMA, LAMBDA, CLIP = 0.99, 0.95, 0.2
IS_ATARI = ENV_ID.startswith("ALE/") or "NoFrameskip" in ENV_ID
GOAL = 450 if ENV_ID == "CartPole-v1" else np.inf
OPTIMIZER = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(2.5e-4 if IS_ATARI else 1e-3))


def new_parameters(observation_space, action_space):
    rng, is_discrete = np.random.default_rng(0), isinstance(action_space, spaces.Discrete)

    def layer(*shape, scale=1.0):
        weights = rng.normal(0, scale / np.sqrt(np.prod(shape[:-1])), shape)
        return jnp.asarray(weights, float), jnp.zeros(shape[-1])

    def head(outputs, scale):
        hidden = [] if IS_ATARI else [layer(observation_space.shape[0], 64), layer(64, 64)]
        return [*hidden, layer(512 if IS_ATARI else 64, outputs, scale=scale)]

    outputs = action_space.n if is_discrete else action_space.shape[0]
    torso = [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (3136, 512)] if IS_ATARI else []
    parameters = {
        "torso": [layer(*shape, scale=1.4) for shape in torso],
        "actor": head(outputs, 0.01),
        "critic": head(1, 1.0),
    }
    return parameters if is_discrete else {**parameters, "log_std": jnp.zeros(outputs)}


def forward(parameters, x):
    """The logits or the means of the actions, and the value."""
    if IS_ATARI:
        *convolutions, (weights, bias) = parameters["torso"]
        x, axes = jnp.moveaxis(x, 1, -1) / 255, ("NHWC", "HWIO", "NHWC")
        convolve = partial(jax.lax.conv_general_dilated, padding="VALID", dimension_numbers=axes)
        for (kernel, offset), stride in zip(convolutions, (4, 2, 1), strict=True):
            x = jax.nn.relu(convolve(x, kernel, (stride, stride)) + offset)
        x = jax.nn.relu(x.reshape(len(x), -1) @ weights + bias)

    def head(layers, x):
        for weights, bias in layers[:-1]:
            x = jnp.tanh(x @ weights + bias)
        return x @ layers[-1][0] + layers[-1][1]

    return head(parameters["actor"], x), head(parameters["critic"], x)[:, 0]


def sample(parameters, scores, key):
    if "log_std" in parameters:
        return scores + jnp.exp(parameters["log_std"]) * jax.random.normal(key, scores.shape)
    return jax.random.categorical(key, scores)


def log_prob(parameters, scores, actions):
    if "log_std" in parameters:
        return jax.scipy.stats.norm.logpdf(actions, scores, jnp.exp(parameters["log_std"])).sum(1)
    return jax.nn.log_softmax(scores)[jnp.arange(len(actions)), actions]


def collect(step, parameters, handle, observations, key):
    """Play HORIZON steps. Returns where to go on from, the samples, and the episodes' returns."""

    def act(carry, key):
        handle, observations = carry
        scores, values = forward(parameters, observations)
        actions = sample(parameters, scores, key)
        handle, (following, rewards, terminated, truncated, infos) = step(handle, actions)
        # final_obs has a row for every env, so a truncated episode needs no special case.
        errors = rewards + GAMMA * forward(parameters, infos["final_obs"])[1] * ~terminated - values
        played = observations, actions, log_prob(parameters, scores, actions)
        returns = jnp.where(infos["_episode"], infos["episode"]["r"], jnp.nan)
        return (handle, following), (played, values, errors, terminated | truncated, returns)

    def discount(later, now):
        errors, ends = now
        return (errors + GAMMA * LAMBDA * later * ~ends,) * 2

    carry, steps = jax.lax.scan(act, (handle, observations), jax.random.split(key, HORIZON))
    played, values, errors, ends, returns = steps
    _, advantages = jax.lax.scan(discount, jnp.zeros(ENVS), (errors, ends), reverse=True)
    samples = *played, advantages, values + advantages
    return carry, [each.reshape(-1, *each.shape[2:]) for each in samples], returns


def loss(parameters, observations, actions, log_probs, advantages, targets):
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    scores, values = forward(parameters, observations)
    ratio = jnp.exp(log_prob(parameters, scores, actions) - log_probs)
    gain = jnp.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages)
    if IS_ATARI:  # A bonus for entropy.
        gain -= 0.01 * (jax.nn.softmax(scores) * jax.nn.log_softmax(scores)).sum(1)
    return (0.5 * (values - targets) ** 2 - gain).mean()


@partial(jax.jit, static_argnums=0)
def iterate(step, learner, position, key):
    def improve(learner, rows):
        parameters, moments = learner
        gradients = jax.grad(loss)(parameters, *(each[rows] for each in samples))
        updates, moments = OPTIMIZER.update(gradients, moments)
        return (optax.apply_updates(parameters, updates), moments), None

    playing, shuffling = jax.random.split(key)
    position, samples, returns = collect(step, learner[0], *position, playing)
    rows = jnp.tile(jnp.arange(ENVS * HORIZON), (EPOCHS, 1))
    rows = jax.random.permutation(shuffling, rows, axis=1, independent=True)
    learner, _ = jax.lax.scan(improve, learner, rows.reshape(EPOCHS * MINIBATCHES, -1))
    return learner, position, returns


def main():
    options = {} if IS_ATARI else {"norm_obs": True, "norm_reward": True}
    with fastwrap.vector.make(ENV_ID, ENVS, seed=0, autoreset_mode="SameStep", **options) as env:
        observations, _ = env.reset()
        handle, _, _, step = fastwrap.jax.xla(env)
        parameters = new_parameters(env.single_observation_space, env.single_action_space)
        learner, position = (parameters, OPTIMIZER.init(parameters)), (handle, observations)
        returns = []
        for steps in range(ENVS * HORIZON, STEPS + 1, ENVS * HORIZON):
            learner, position, new = iterate(step, learner, position, jax.random.key(steps))
            returns += [each for each in new.ravel().tolist() if not np.isnan(each)]
            score = np.mean(returns[-50:] or [np.nan])
            print(f"{steps} steps: mean return {score:.0f}")
            if score >= GOAL:
                break


if __name__ == "__main__":
    main()

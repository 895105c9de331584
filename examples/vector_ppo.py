"""PPO in one file, on Gymnasium's vector API. It learns CartPole in under a minute."""

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import fastwrap.vector

ENVS, HORIZON, UPDATES, EPOCHS, MINIBATCHES = 16, 128, 150, 6, 4
GAMMA, LAMBDA, CLIP, TARGET = 0.99, 0.95, 0.2, 450


def network(inputs, outputs):
    layers = nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    return nn.Sequential(*layers)


@torch.no_grad()
def collect(env, actor, critic, observation, ended):
    """Play HORIZON steps. Returns the samples, and where to go on from."""
    steps = []
    for _ in range(HORIZON):
        policy = Categorical(logits=actor(observation))
        action = policy.sample()
        following, reward, terminated, truncated, _ = env.step(action.numpy())
        following, value = torch.from_numpy(following), critic(observation)[:, 0]
        # An episode's last observation is `following`, so a truncation can bootstrap from it.
        future = GAMMA * critic(following)[:, 0] * torch.from_numpy(~terminated)
        error = torch.from_numpy(reward).float() + future - value
        # The step after an episode's end only resets the env. It is no sample.
        is_sample, ended = ~ended, torch.from_numpy(terminated | truncated)
        steps.append((observation, action, policy.log_prob(action), value, error, ended, is_sample))
        observation = following
    states, actions, log_probs, values, advantages, ends, keep = map(
        torch.stack, zip(*steps, strict=True)
    )
    for t in reversed(range(HORIZON - 1)):
        advantages[t] += GAMMA * LAMBDA * advantages[t + 1] * ~ends[t]
    samples = [each[keep] for each in (states, actions, log_probs, advantages, values + advantages)]
    return samples, observation, ended


def improve(actor, critic, optimizer, samples):
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(samples[0])).chunk(MINIBATCHES):
            states, actions, log_probs, advantages, returns = (each[rows] for each in samples)
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            ratio = (Categorical(logits=actor(states)).log_prob(actions) - log_probs).exp()
            gain = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
            optimizer.zero_grad()
            ((critic(states)[:, 0] - returns).square() - gain).mean().backward()
            optimizer.step()


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with fastwrap.vector.make("CartPole-v1", ENVS, seed=0, pipeline="raw") as recorder:
        env = fastwrap.vector.NormalizeReward(fastwrap.vector.NormalizeObservation(recorder), GAMMA)
        inputs = env.single_observation_space.shape[0]
        actor, critic = network(inputs, env.single_action_space.n), network(inputs, 1)
        optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 1e-3)
        observation, ended = torch.from_numpy(env.reset()[0]), torch.zeros(ENVS, dtype=torch.bool)
        for update in range(1, UPDATES + 1):
            samples, observation, ended = collect(env, actor, critic, observation, ended)
            improve(actor, critic, optimizer, samples)
            score = np.mean(recorder.return_queue)
            print(f"{update * ENVS * HORIZON} steps: mean return {score:.0f}")
            if score >= TARGET:
                return
    raise SystemExit(f"the mean return stayed below {TARGET}")


if __name__ == "__main__":
    main()

"""PPO in PyTorch, on a TensorEnv. It learns CartPole in under a minute.

Usage: python torch_ppo.py [ENV_ID] [STEPS], as in `ALE/Pong-v5 10000000` or `Hopper-v5 1000000`.
"""

import sys

import numpy as np
import torch
from gymnasium import spaces
from torch import nn
from torch.distributions import Categorical, Independent, Normal

import fastwrap.vector
from fastwrap.pytorch import TensorEnv

ENV_ID = sys.argv[1] if len(sys.argv) > 1 else "CartPole-v1"
STEPS = int(sys.argv[2]) if len(sys.argv) > 2 else 300_000
ENVS, HORIZON, EPOCHS, MINIBATCHES = 16, min(128, STEPS // 16), 4, 4
GAMMA, LAMBDA, CLIP = 0.99, 0.95, 0.2
IS_ATARI = ENV_ID.startswith("ALE/") or "NoFrameskip" in ENV_ID
GOAL = 450 if ENV_ID == "CartPole-v1" else np.inf
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def dense(inputs, outputs):
    layers = nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, outputs)
    return nn.Sequential(*layers)


def convolutions():
    layers = nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)
    with_relu = (each for layer in layers for each in (layer, nn.ReLU()))
    return nn.Sequential(*with_relu, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU())


class Agent(nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.is_discrete = isinstance(action_space, spaces.Discrete)
        outputs = action_space.n if self.is_discrete else action_space.shape[0]
        self.torso = convolutions() if IS_ATARI else None
        inputs, head = (512, nn.Linear) if IS_ATARI else (observation_space.shape[0], dense)
        self.actor, self.critic = head(inputs, outputs), head(inputs, 1)
        self.log_std = nn.Parameter(torch.zeros(outputs))

    def forward(self, observations):
        """The distribution of actions, and the value."""
        features = self.torso(observations / 255) if IS_ATARI else observations
        scores, value = self.actor(features), self.critic(features)[:, 0]
        if self.is_discrete:
            return Categorical(logits=scores), value
        return Independent(Normal(scores, self.log_std.exp()), 1), value


@torch.no_grad()
def collect(env, agent, observations, returns):
    """Play HORIZON steps. Returns the samples, and the observations to go on from."""
    steps = []
    for _ in range(HORIZON):
        policy, values = agent(observations)
        actions = policy.sample()
        following, rewards, terminated, truncated, infos = env.step(actions)
        # final_obs has a row for every env, so a truncated episode needs no special case.
        errors = rewards + GAMMA * agent(infos["final_obs"])[1] * ~terminated - values
        ends = terminated | truncated
        steps.append((observations, actions, policy.log_prob(actions), values, errors, ends))
        observations = following
        if "episode" in infos:
            returns.extend(infos["episode"]["r"][infos["_episode"]])
    *played, values, advantages, ends = map(torch.stack, zip(*steps, strict=True))
    for t in reversed(range(HORIZON - 1)):
        advantages[t] += GAMMA * LAMBDA * advantages[t + 1] * ~ends[t]
    samples = *played, advantages, values + advantages
    return [each.flatten(0, 1) for each in samples], observations


def improve(agent, optimizer, samples):
    for _ in range(EPOCHS):
        for rows in torch.randperm(ENVS * HORIZON, device=DEVICE).chunk(MINIBATCHES):
            observations, actions, log_probs, advantages, targets = (x[rows] for x in samples)
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
            policy, values = agent(observations)
            ratio = (policy.log_prob(actions) - log_probs).exp()
            gain = torch.min(ratio * advantages, ratio.clamp(1 - CLIP, 1 + CLIP) * advantages)
            loss = 0.5 * (values - targets).square() - gain - 0.01 * IS_ATARI * policy.entropy()
            optimizer.zero_grad()
            loss.mean().backward()
            nn.utils.clip_grad_norm_(agent.parameters(), 0.5)
            optimizer.step()


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    options = {} if IS_ATARI else {"norm_obs": True, "norm_reward": True}
    batch = fastwrap.vector.make(ENV_ID, ENVS, seed=0, autoreset_mode="SameStep", **options)
    with TensorEnv(batch, DEVICE) as env:
        agent = Agent(env.single_observation_space, env.single_action_space).to(DEVICE)
        optimizer = torch.optim.Adam(agent.parameters(), 2.5e-4 if IS_ATARI else 1e-3)
        observations, returns = env.reset()[0], []
        for steps in range(ENVS * HORIZON, STEPS + 1, ENVS * HORIZON):
            samples, observations = collect(env, agent, observations, returns)
            improve(agent, optimizer, samples)
            score = np.mean(returns[-50:] or [np.nan])
            print(f"{steps} steps: mean return {score:.0f}")
            if score >= GOAL:
                break


if __name__ == "__main__":
    main()

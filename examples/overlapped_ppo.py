"""PPO with two groups of envs: one steps while the policy chooses the other's actions.

With ``ordered=True`` the groups take turns, so each keeps an ordinary rollout of its own.
"""

import numpy as np
import torch
from torch.distributions import Categorical
from vector_ppo import ENVS, GAMMA, HORIZON, LAMBDA, TARGET, UPDATES, improve, network

import fastwrap.vector

GROUPS = 2


@torch.no_grad()
def collect(env, actor, critic, latest):
    """Play HORIZON steps in each group, from its ``latest`` result, which is then updated."""
    rollouts = [[] for _ in range(GROUPS)]

    def act(group):
        observation, _, terminated, truncated, info = latest[group]
        observation = torch.from_numpy(observation)
        policy = Categorical(logits=actor(observation))
        action = policy.sample()
        env.send(action.numpy(), info["env_id"])
        # The step after an episode's end only resets the env. It is no sample.
        is_sample = torch.from_numpy(~(terminated | truncated))
        return observation, action, policy.log_prob(action), critic(observation)[:, 0], is_sample

    under_way = [act(group) for group in range(GROUPS)]
    for step in range(HORIZON):
        for group, rollout in enumerate(rollouts):
            following, reward, terminated, truncated, _ = latest[group] = env.recv()
            future = critic(torch.from_numpy(following))[:, 0] * torch.from_numpy(~terminated)
            target = torch.from_numpy(reward).float() + GAMMA * future
            rollout.append((*under_way[group], target, torch.from_numpy(terminated | truncated)))
            if step + 1 < HORIZON:  # The last results wait for the improved policy.
                under_way[group] = act(group)

    # Side by side, the groups' rollouts are one rollout of all the envs.
    by_group = [map(torch.stack, zip(*rollout, strict=True)) for rollout in rollouts]
    columns = [torch.cat(parts, dim=1) for parts in zip(*by_group, strict=True)]
    states, actions, log_probs, values, keep, targets, ends = columns
    advantages = targets - values
    for t in reversed(range(HORIZON - 1)):
        advantages[t] += GAMMA * LAMBDA * advantages[t + 1] * ~ends[t]
    return [each[keep] for each in (states, actions, log_probs, advantages, values + advantages)]


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    options = {"batch_size": ENVS // GROUPS, "ordered": True, "pipeline": "raw"}
    with fastwrap.vector.make("CartPole-v1", ENVS, seed=0, **options) as recorder:
        env = fastwrap.vector.NormalizeReward(fastwrap.vector.NormalizeObservation(recorder), GAMMA)
        inputs = env.single_observation_space.shape[0]
        actor, critic = network(inputs, env.single_action_space.n), network(inputs, 1)
        optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 1e-3)
        env.async_reset()
        latest = [env.recv() for _ in range(GROUPS)]
        for update in range(1, UPDATES + 1):
            improve(actor, critic, optimizer, collect(env, actor, critic, latest))
            score = np.mean(recorder.return_queue)
            print(f"{update * ENVS * HORIZON} steps: mean return {score:.0f}")
            if score >= TARGET:
                return
    raise SystemExit(f"the mean return stayed below {TARGET}")


if __name__ == "__main__":
    main()

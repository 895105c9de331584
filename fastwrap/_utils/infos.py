"""The entries that fastwrap adds to infos, for its own wrappers to read."""

#: In an episode's last info, the sum of the env's own rewards, if a wrapper may have changed them.
RETURN = "env_return"
#: In an agent's last info, the steps that it took, if it was not in its game for all of them.
LENGTH = "agent_steps"
#: The agent is not in its game, while that goes on.
LEFT = "agent_done"
#: The agent's observation is no real one, and only fills its row.
ABSENT = "agent_absent"

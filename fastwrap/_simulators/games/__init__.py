"""Games of several agents, as envs that the engine gives a row for each agent."""

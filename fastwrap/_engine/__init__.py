"""Steps a batch of envs, in this process or in workers, for both vector APIs."""

"""VecEnv adapters: ``step`` gives observations, rewards, dones and a list of infos."""

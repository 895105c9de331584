"""Envs on other machines. Rank 0 has a shard for each other rank, which relays to its workers."""

"""The shard that runs in a worker process, and what it takes to start, reach and stop one."""

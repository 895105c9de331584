"""Keeping the ranks of a distributed job apart."""

import os
import sys
from typing import Any

from fastwrap._api.env.base import Wrapper
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Env, Reset

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "RANK")


def mpi_rank() -> int:
    """This process's rank under MPI or torchrun, or 0. Nothing is imported to find out."""
    mpi, torch = sys.modules.get("mpi4py.MPI"), sys.modules.get("torch.distributed")
    if mpi is not None and mpi.Is_initialized() and mpi.COMM_WORLD.Get_size() > 1:
        return int(mpi.COMM_WORLD.Get_rank())
    if torch is not None and torch.is_available() and torch.is_initialized():
        return int(torch.get_rank())
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdigit()), 0)


class SeedFirstReset(Wrapper):
    """Seeds the first reset, unless that has its own seed: what ``env.seed`` did in old Gym."""

    _saving = Saving(keys={"seed": "_seed"})

    def __init__(self, env: Env, seed: int) -> None:
        super().__init__(env, seed=seed)
        self._seed: int | None = seed
        self.action_space.seed(seed)

    def reset(self, **kwargs: Any) -> Reset:
        if kwargs.get("seed") is None:
            kwargs["seed"] = self._seed
        self._seed = None
        return self.env.reset(**kwargs)

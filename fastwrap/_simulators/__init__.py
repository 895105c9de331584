"""What fastwrap knows of each simulator, one to a file."""

import importlib
import pkgutil
from typing import Any

from fastwrap._simulators.source import Source
from fastwrap._utils.layers import is_from

for _module in pkgutil.iter_modules(__path__, f"{__name__}."):
    importlib.import_module(_module.name)

#: In the order in which they are asked for an id.
SIMULATORS = sorted(Source.__subclasses__(), key=lambda each: each.may_have_any_id)


def simulator_of(env: Any) -> type[Source]:
    """The simulator whose own env, or batch of envs, ``env`` is. For any other it is the base."""
    return next((each for each in SIMULATORS if is_from(env, each.package)), Source)


def record_for_snapshots(env: Any) -> None:
    """Start whatever recording the simulator under ``env`` needs. No layer is added."""
    simulator_of(env.unwrapped).record(env.unwrapped)

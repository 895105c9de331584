"""Whether the workers under a frame stack may do its stacking."""

from collections.abc import Callable
from typing import Any

from fastwrap import _core
from fastwrap._transforms.chains.reading import schedule_of
from fastwrap._utils.layers import layers, own_attribute


def workers_under(stack: Any, inward: str) -> Callable[[_core.FrameRing, Any], None] | None:
    """The engine's ``stack_in_workers``, unless a layer from ``stack`` down may write to frames.

    A layer that returns other frames does no harm, as the ring then sees that they are not the
    workers'. But it cannot see a change in place, which only our own code is known never to make.
    """
    chain = list(layers(stack, inward))
    schedule = schedule_of(chain[-1])
    return schedule.engine.stack_in_workers if schedule and all(map(_is_ours, chain)) else None


def _is_ours(layer: Any) -> bool:
    methods = (own_attribute(layer, name) for name in ("step", "step_wait", "recv"))
    modules = (getattr(each, "__module__", None) for each in (type(layer), *filter(None, methods)))
    return all(str(module).partition(".")[0] == "fastwrap" for module in modules)

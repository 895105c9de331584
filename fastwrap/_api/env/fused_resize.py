"""Fusing a resize with the frame skip further inside, in a chain that was built by hand."""

from typing import Any

from fastwrap._api.env.base import MapObservation
from fastwrap._api.env.skipping import MaxAndSkipEnv, MaxAndSkipObservation, View
from fastwrap._transforms.chains.reading import traits_of
from fastwrap._transforms.frames import FrameMap
from fastwrap._utils.layers import has_patched_methods, layers
from fastwrap._utils.saving import Saving
from fastwrap._utils.traits import Trait
from fastwrap._utils.types import Env, Reset, Step


class FusedResize(MapObservation):
    """A resize that a MaxAndSkipEnv inside does for it, if nothing between them looks at frames.

    The full-size frame is then never built. The skip has this wrapper's view only during calls
    that come through here, so whoever steps the inner env directly still gets full frames.
    """

    _skipper: MaxAndSkipEnv | None = None
    _saving = Saving(keys={"skipper": "_skipper"}, unsaved=("_view",))

    def _use(self, frame_map: FrameMap) -> None:
        super()._use(frame_map)
        self._view = View(frame_map.space.shape or (), frame_map.apply)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Reset:
        skipper = self._skipper = self._find_skipper()
        if skipper is None:
            return super().reset(seed=seed, options=options)
        own, skipper._view = skipper._view, self._view
        try:
            return self.env.reset(seed=seed, options=options)
        finally:
            skipper._view = own

    def step(self, action: Any) -> Step:
        skipper = self._skipper
        if skipper is None:
            observation, reward, terminated, truncated, info = self.env.step(action)
            return self.observation(observation), reward, terminated, truncated, info
        own, skipper._view = skipper._view, self._view
        try:
            return self.env.step(action)
        finally:
            skipper._view = own

    def __str__(self) -> str:
        skipper = self._find_skipper()
        is_fused = skipper is not None and skipper._is_fused()
        return f"<{type(self).__name__}{'[fused]' * is_fused}{self.env}>"

    def _find_skipper(self) -> MaxAndSkipEnv | None:
        observe = getattr(self.observation, "__func__", None)
        if observe is not MapObservation.observation or self._apply is not self._view.apply:
            return None  # The user's own code makes the observation.
        layer = first_to_see_frames(self.env)
        return layer if type(layer) in (MaxAndSkipEnv, MaxAndSkipObservation) else None


def first_to_see_frames(env: Env) -> Any:
    """The outermost layer that may look at frames. None if the user has patched one on the way."""
    for layer in layers(env, "env"):
        if has_patched_methods(layer):
            break
        if Trait.BLIND not in traits_of(layer):
            return layer
    return None

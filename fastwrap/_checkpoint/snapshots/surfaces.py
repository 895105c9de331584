"""pygame, with which many envs draw, and in whose sprites some keep their state."""

import sys
from typing import Any

from fastwrap._utils.saving import KEPT, Saving


def _form(surface: Any) -> tuple[Any, ...]:
    alpha = surface.get_flags() & sys.modules["pygame"].SRCALPHA
    return surface.get_size(), alpha, surface.get_bitsize(), surface.get_masks()


def _save(surface: Any) -> dict[str, Any]:
    return {
        "form": _form(surface),
        "pixels": surface.copy().get_buffer().raw,
        "palette": list(map(tuple, surface.get_palette())) if surface.get_bitsize() == 8 else None,
        "key": surface.get_colorkey(),
        "alpha": surface.get_alpha(),
    }


def _create(state: dict[str, Any]) -> Any:
    import pygame

    (width, height), _, bits, _ = state["form"]
    if width * height * bits > 8 * len(state["pixels"]):
        raise ValueError("a surface is larger than its pixels")
    return pygame.Surface(*state["form"])


def _load(surface: Any, state: dict[str, Any]) -> None:
    surface.get_buffer().write(state["pixels"])
    if state["palette"]:
        surface.set_palette(state["palette"])
    surface.set_colorkey(state["key"])
    surface.set_alpha(state["alpha"])


# A sprite's is state. An env's own is its window, or a picture that it loads when it first draws.
_SURFACE = Saving(
    is_kept=True,
    save=_save,
    load=_load,
    create=_create,
    fits=lambda own, state: own.get_parent() is None and _form(own) == state["form"],
)

#: By module and class.
SAVING = {
    "pygame:Surface": _SURFACE,
    "pygame.surface:Surface": _SURFACE,
    "pygame.time:Clock": KEPT,
    "pygame.font:Font": KEPT,
    "pygame.freetype:Font": KEPT,
    "pygame._freetype:Font": KEPT,
}

"""The window in which a VecEnv shows its frames."""

from typing import Any

from fastwrap._utils.checks import require
from fastwrap._utils.types import Array


class Viewer:
    """A matplotlib window, with the interface of what baselines' ``get_viewer`` gives."""

    def __init__(self) -> None:
        self._pyplot = require("matplotlib.pyplot", "plot")
        self._figure: Any = None

    @property
    def isopen(self) -> bool:
        return self._figure is not None and self._pyplot.fignum_exists(self._figure.number)

    def imshow(self, picture: Array) -> None:
        self._figure = self._pyplot.figure("fastwrap", clear=True)
        self._figure.figimage(picture, resize=True)
        self._pyplot.pause(0.001)

    def close(self) -> None:
        if self._figure is not None:
            self._pyplot.close(self._figure)
        self._figure = None

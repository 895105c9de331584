"""The VecEnv interface, and the base of its wrappers."""

import copy
import operator
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from fastwrap import _core
from fastwrap._api.vec_env.viewer import Viewer
from fastwrap._checkpoint.statistics.chain import VecEnvChain, stands_in
from fastwrap._logs.video import tile_images
from fastwrap._transforms.chains.normalizers import has_own, normalizers_of
from fastwrap._utils.layers import is_ours, layers, own_attribute
from fastwrap._utils.saving import Saving
from fastwrap._utils.sb3 import VecEnvTwin
from fastwrap._utils.spaces import Tree, describe, modernize
from fastwrap._utils.types import Array, Info, Space, VecEnvIndices, VecEnvLike, VecStep

if TYPE_CHECKING:  # Type checkers cannot see what VecEnvTwin does.
    from stable_baselines3.common.vec_env import VecEnv as _Base
else:
    _Base = ABC

Indices: TypeAlias = VecEnvIndices
_Self = TypeVar("_Self", bound="VecEnv")

_NORMALIZER_SETTINGS = frozenset(
    {"norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon", "on_nonfinite"}
    | {"obs_rms", "ret_rms", "ob_rms", "clipob", "cliprew"}
)


class VecEnv(VecEnvTwin, VecEnvChain, _Base):
    """A batch of envs, with the interface of SB3 and baselines.

    ``step`` returns observations, rewards, dones and a list of infos. An env whose episode ends is
    reset at once: its observation is the new episode's first, and its info, which is the last
    step's, has the last observation as ``terminal_observation``. The spaces are one env's.

    The caller owns everything returned. A subclass needs ``reset``, ``step_async`` and
    ``step_wait``, and may release resources in ``close_extras``.

    Parameters
    ----------
    num_envs : int
        How many envs there are.
    observation_space, action_space : gymnasium.Space
        The spaces of one env.
    """

    closed = False
    render_mode: str | None = None
    #: In a batch of games, a run of so many rows shares one seed and one picture.
    _rows_per_env = 1
    _saving = Saving(
        keys={"seeds": "_seeds", "options": "_options"},
        unsaved=("closed", "metadata", "render_mode", "viewer", "_rows_per_env"),
    )

    def __init__(self, num_envs: int, observation_space: Any, action_space: Any) -> None:
        self.num_envs = num_envs
        self.observation_space: Space = modernize(observation_space)
        self.action_space: Space = modernize(action_space)
        self.reset_infos: list[Info] = [{} for _ in range(num_envs)]
        self._reset_seeds()
        self._reset_options()
        try:
            self.render_mode = self.get_attr("render_mode")[0]
        except (AttributeError, NotImplementedError):
            self.render_mode = None
        self.viewer: Any = getattr(self, "viewer", None)
        if not hasattr(self, "metadata"):
            modes = [self.render_mode] if self.render_mode else []
            self.metadata: dict[str, Any] = {"render_modes": modes}

    @abstractmethod
    def reset(self) -> Any:
        """Reset every env, dropping any step under way. The infos go to ``reset_infos``."""

    @abstractmethod
    def step_async(self, actions: Any) -> None:
        """Start a step, which ``step_wait`` finishes.

        Parameters
        ----------
        actions : array_like
            One action for each env.
        """

    @abstractmethod
    def step_wait(self) -> VecStep:
        """Finish the step that ``step_async`` started."""

    def step(self, actions: Any) -> VecStep:
        """Step every env, and reset those whose episode ends.

        Parameters
        ----------
        actions : array_like
            One action for each env.

        Returns
        -------
        observations : ndarray, dict or tuple
            With a leading axis of length ``num_envs``.
        rewards : ndarray
            Floats of shape (num_envs,).
        dones : ndarray
            Booleans of shape (num_envs,).
        infos : list of dict
            Each has ``TimeLimit.truncated``, and at an episode's end ``terminal_observation``.
        """
        try:
            self.step_async(actions)
            return self.step_wait()
        except KeyboardInterrupt as interrupt:  # It may have come between the two.
            for layer in layers(self, "venv"):
                if hook := own_attribute(layer, "_on_interrupt"):
                    hook(interrupt)
            raise

    def close(self) -> None:
        """Close the envs, and end their workers within a bounded time. It may be called again."""
        if not self.closed:
            self.closed = True
            if isinstance(viewer := vars(self).get("viewer"), Viewer):
                viewer.close()
            self.close_extras()

    def close_extras(self) -> None:
        """Called once, by ``close``."""

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Seed the next ``reset``.

        Parameters
        ----------
        seed : int, optional
            Env ``i`` gets ``seed + i``. By default it is drawn from NumPy's global generator.

        Returns
        -------
        list of int
            Each env's seed.
        """
        if seed is None:
            seed = int(np.random.randint(0, 2**32 - 1, dtype=np.uint32))
        envs = (row // self._rows_per_env for row in range(self.num_envs))
        self._seeds: list[int | None] = [operator.index(seed) + env for env in envs]
        return list(self._seeds)

    def set_options(self, options: list[Info] | Info | None = None) -> None:
        """Give options to the next ``reset``.

        Parameters
        ----------
        options : dict or list of dict, optional
            One dict for all envs, or one for each.
        """
        each = options if isinstance(options, list | tuple) else [options or {}] * self.num_envs
        if len(each) != self.num_envs:
            raise ValueError(f"expected one dict of options, or {self.num_envs}; got {len(each)}")
        self._options: list[Info] = [copy.deepcopy(one) for one in each]

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        """List an attribute of each env. A batch that has no separate envs repeats its own.

        Parameters
        ----------
        attr_name : str
            It is looked for in the env's wrappers too.
        indices : int or iterable of int, optional
            Which envs. By default, all of them.
        """
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def has_attr(self, attr_name: str) -> bool:
        """Whether every env has an attribute.

        Parameters
        ----------
        attr_name : str
            It is looked for in the envs' wrappers too.
        """
        try:
            self.get_attr(attr_name)
        except AttributeError:
            return False
        return True

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        """Set an attribute on the outermost wrapper of each env.

        Parameters
        ----------
        attr_name : str
            The attribute.
        value : object
            Its new value.
        indices : int or iterable of int, optional
            Which envs. By default, all of them.
        """
        raise NotImplementedError(f"{type(self).__name__} has no separate envs to set it on")

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        """Call a method of each env, and return the results as a list.

        Parameters
        ----------
        method_name : str
            It is looked for in the env's wrappers too.
        *method_args, **method_kwargs
            Passed to the method.
        indices : int or iterable of int, optional
            Which envs. By default, all of them.
        """
        raise NotImplementedError(f"{type(self).__name__} has no separate envs to call")

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        """Say, for each env, whether it has a wrapper of some class.

        Parameters
        ----------
        wrapper_class : type
            The class to look for.
        indices : int or iterable of int, optional
            Which envs. By default, all of them.
        """
        return [False for _ in self._get_indices(indices)]

    def get_images(self) -> Sequence[Array | None]:
        """One rendered frame per env."""
        raise NotImplementedError(f"{type(self).__name__} cannot render")

    def render(self, mode: str | None = None) -> Array | None:
        """Render in the envs' ``render_mode``.

        Parameters
        ----------
        mode : str, optional
            "human" shows the frames of "rgb_array" envs in a window.

        Returns
        -------
        ndarray or None
            For "rgb_array", all the envs' frames tiled into one uint8 image.
        """
        # A baselines subclass has get_images, but no render_mode.
        own = self.render_mode or (None if mode is None else "rgb_array")
        if own is None or (mode not in (None, own) and (mode, own) != ("human", "rgb_array")):
            warnings.warn(f"cannot render {mode or ''} with render_mode={own!r}", stacklevel=2)
            return None
        if own != "rgb_array":
            self.env_method("render")
            return None
        images = self.get_images()[:: self._rows_per_env]
        if images[0] is None:  # It has warned why.
            return None
        picture = tile_images(np.asarray(images))
        if mode != "human":
            return picture
        self.get_viewer().imshow(picture)
        return None

    def get_viewer(self) -> Any:
        """The window of ``render(mode="human")``, with ``imshow``, ``isopen`` and ``close``."""
        if getattr(self, "viewer", None) is None:
            self.viewer = Viewer()
        return self.viewer

    @property
    def unwrapped(self) -> Any:
        return self

    def getattr_depth_check(self, name: str, already_found: bool) -> str | None:
        """Name the class of a layer whose attribute an outer layer hides, if there is one.

        Parameters
        ----------
        name : str
            The attribute.
        already_found : bool
            Whether an outer layer has it.
        """
        is_hidden = already_found and not stands_in(self, name) and hasattr(self, name)
        return _full_name(self) if is_hidden else None

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        chain = list(layers(self, "venv"))
        lines = [
            f"{type(layer).__name__} -> {describe(getattr(layer, 'observation_space', None))}"
            for layer in chain
        ]
        lines += getattr(chain[-1], "_describe", list)()
        return "\n".join("  " * min(depth, len(chain)) + line for depth, line in enumerate(lines))

    def _describe(self) -> list[str]:
        """What the printed form says under the innermost layer."""
        return [f"{getattr(self, 'num_envs', 0)} envs"]

    # SB3's subclasses call these three by name.
    def _reset_seeds(self) -> None:
        self._seeds = [None] * self.num_envs

    def _reset_options(self) -> None:
        self._options = [{} for _ in range(self.num_envs)]

    def _get_indices(self, indices: Indices) -> list[int]:
        every = range(self.num_envs)
        if indices is None:
            return list(every)
        chosen = list(indices) if isinstance(indices, Iterable) else [indices]
        try:
            return [every[index] for index in chosen]
        except IndexError:
            raise IndexError(f"there are {self.num_envs} envs; got indices {chosen}") from None


class VecEnvWrapper(VecEnv):
    """The base of wrappers for a VecEnv.

    A subclass needs ``reset`` and ``step_wait``. Attributes that it lacks are looked up inwards.

    Parameters
    ----------
    venv : VecEnv
        The batch to wrap, which may be another library's, or only look like a VecEnv.
    observation_space, action_space : gymnasium.Space, optional
        The wrapper's spaces, if they are not those of ``venv``.
    """

    _passes_settings_on = True

    def __init__(
        self, venv: VecEnvLike, observation_space: Any = None, action_space: Any = None
    ) -> None:
        if not hasattr(venv, "step_wait") or hasattr(venv, "single_action_space"):
            raise TypeError(
                f"expected a VecEnv; got {type(venv).__name__}. Use DummyVecEnv for a single env, "
                "and fastwrap.vector.to_vec_env for a Gymnasium vector env"
            )
        self.venv = cast(VecEnv, venv)  # What it lacks of a VecEnv fails only when it is used.
        self.num_envs = venv.num_envs
        own = venv.observation_space if observation_space is None else observation_space
        self.observation_space = modernize(own)
        self.action_space = modernize(venv.action_space if action_space is None else action_space)
        self.render_mode = getattr(venv, "render_mode", None)
        self.metadata = getattr(venv, "metadata", {})

    def step_async(self, actions: Any) -> None:
        self.venv.step_async(actions)

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.venv.close()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        if not hasattr(self.venv, "seed"):  # Such as Procgen, which is seeded when it is made.
            return [None] * self.num_envs
        seeds: Sequence[int | None] = self.venv.seed(seed)
        return seeds

    def set_options(self, options: list[Info] | Info | None = None) -> None:
        self.venv.set_options(options)

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        if hasattr(self.venv, "get_attr"):
            return list(self.venv.get_attr(attr_name, indices))
        return super().get_attr(attr_name, indices)

    def has_attr(self, attr_name: str) -> bool:
        if hasattr(self.venv, "has_attr"):
            return bool(self.venv.has_attr(attr_name))
        return super().has_attr(attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        self.venv.set_attr(attr_name, value, indices)

    def env_method(
        self, method_name: str, *method_args: Any, indices: Indices = None, **method_kwargs: Any
    ) -> list[Any]:
        return list(
            self.venv.env_method(method_name, *method_args, indices=indices, **method_kwargs)
        )

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        if hasattr(self.venv, "env_is_wrapped"):
            return list(self.venv.env_is_wrapped(wrapper_class, indices=indices))
        return super().env_is_wrapped(wrapper_class, indices)

    def get_images(self) -> Sequence[Array | None]:
        return list(self.venv.get_images())

    def render(self, mode: str | None = None) -> Array | None:
        picture: Array | None = self.venv.render() if mode is None else self.venv.render(mode=mode)
        return picture

    @property
    def unwrapped(self) -> Any:
        return getattr(self.venv, "unwrapped", self.venv)

    @property
    def reset_infos(self) -> list[Info]:
        """The innermost env's."""
        return reset_infos_of(self.venv)

    @reset_infos.setter
    def reset_infos(self, infos: list[Info]) -> None:
        self.unwrapped.reset_infos = infos

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or vars(self).get("venv") is None or self._owns(name):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        hidden = self.getattr_depth_check(name, False)
        if hidden is not None:
            raise AttributeError(f"{name!r} is ambiguous: an outer layer hides that of {hidden}")
        return self.getattr_recursive(name)

    def __setattr__(self, name: str, value: Any) -> None:
        """A normaliser's settings can be read through our wrappers, so they can be set there."""
        owner: Any = self
        if name in _NORMALIZER_SETTINGS and self._passes_settings_on and is_ours(type(self)):
            found = (x for x in layers(self) if normalizers_of(x) and has_own(x, name))
            owner = next(found, self)
        (object.__setattr__ if owner is self else setattr)(owner, name, value)

    def getattr_recursive(self, name: str) -> Any:
        """An attribute of the outermost layer that has it.

        Parameters
        ----------
        name : str
            The attribute.
        """
        if self._owns(name):
            return getattr(self, name)
        return getattr(type(self.venv), "getattr_recursive", getattr)(self.venv, name)

    def getattr_depth_check(self, name: str, already_found: bool) -> str | None:
        if already_found and self._owns(name):
            return _full_name(self)
        check = getattr(type(self.venv), "getattr_depth_check", VecEnv.getattr_depth_check)
        return check(self.venv, name, already_found or self._owns(name))

    def _owns(self, name: str) -> bool:
        return name in vars(self) or (hasattr(type(self), name) and not stands_in(self, name))


class VecEnvObservationWrapper(VecEnvWrapper):
    """The base of wrappers that only change observations. A subclass needs ``process``.

    Parameters
    ----------
    venv, observation_space, action_space
        As for VecEnvWrapper.
    """

    @abstractmethod
    def process(self, obs: Any) -> Any:
        """Return the new form of a batch of observations.

        Parameters
        ----------
        obs : ndarray, dict or tuple
            The batch. A terminal observation comes as a batch of one.
        """

    def reset(self) -> Any:
        return self.process(self.venv.reset())

    def step_wait(self) -> VecStep:
        observations, rewards, dones, infos = self.venv.step_wait()
        return self.process(observations), rewards, dones, map_terminals(infos, dones, self._one)

    def _one(self, _row: int, observation: Any) -> Any:
        batch = Tree(modernize(self.venv.observation_space)).row(observation, None)
        return Tree(self.observation_space).row(self.process(batch), 0)


def reset_infos_of(venv: VecEnvLike) -> list[Info]:
    """The infos of the latest resets, from the innermost layer that has as many envs as ``venv``.

    SB3's wrappers have a list of their own, which they never fill.
    """
    count = venv.num_envs
    *_, inner = (each for each in layers(venv, "venv") if getattr(each, "num_envs", 0) == count)
    infos: list[Info] | None = getattr(inner, "reset_infos", None)
    return [{} for _ in range(count)] if infos is None else infos


def map_terminals(infos: list[Info], dones: Array, change: Callable[[int, Any], Any]) -> list[Info]:
    """``infos`` with ``change(env, observation)`` for each terminal one that is not None.

    The input is kept.
    """
    changed = infos
    for row in _core.rows_where(dones):
        if (final := infos[row].get("terminal_observation")) is not None:
            if changed is infos:
                changed = list(infos)
            changed[row] = {**infos[row], "terminal_observation": change(row, final)}
    return changed


def _full_name(layer: object) -> str:
    return f"{type(layer).__module__}.{type(layer).__name__}"

"""VecNormalize."""

import copy
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from fastwrap import _core
from fastwrap._api.vec_env.base import VecEnvWrapper, map_terminals
from fastwrap._api.vec_env.multi_agent import check_has_one_reward
from fastwrap._api.vec_env.normalize_attributes import NormalizerAttributes
from fastwrap._checkpoint.statistics import file, loading, record, subclass
from fastwrap._transforms import normalize_spaces as spaces
from fastwrap._transforms.base import Masks, Transform
from fastwrap._transforms.chains.normalizers import (
    KEYS,
    check_has_data,
    check_not_twice,
    is_from_make,
    normalizers_of,
)
from fastwrap._transforms.moments import RunningMeanStd, from_moments
from fastwrap._transforms.normalize import by_key
from fastwrap._transforms.stack import Stacker
from fastwrap._utils.checks import UNSET, either, fraction, not_negative, one_of
from fastwrap._utils.infos import ABSENT
from fastwrap._utils.keys import Keys
from fastwrap._utils.layers import assembly_of, is_ours, layers
from fastwrap._utils.saving import Saving
from fastwrap._utils.spaces import Tree, modernize
from fastwrap._utils.types import Array, Info, Mask, StrPath, VecEnvLike, VecStep

_Self = TypeVar("_Self", bound="VecNormalize")

DEFAULT_CLIP = 10.0


class VecNormalize(NormalizerAttributes):
    """Scales observations, and rewards, by running statistics. Both come out as float32.

    Parameters
    ----------
    venv
        The VecEnv to wrap.
    training
        False freezes the statistics.
    norm_obs, norm_reward
        Whether to scale each; by default both are.
    clip_obs, clip_reward
        The largest magnitude of a scaled value, by default 10. None sets no limit.
    gamma
        Rewards are divided by the deviation of the return discounted by this.
    epsilon
        Is added to each variance.
    norm_obs_keys
        The names or paths of the entries of a Dict to scale; by default all.
    on_nonfinite
        With "raise", NaN or infinity in an update raises ValueError and changes nothing. "skip"
        leaves that env's row out.
    keep_integer_space
        True leaves the space of an integer Box that is no image as it is, like SB3, so that a model
        trained there loads. By default it becomes float32, as the observations do.
    ob, ret, clipob, cliprew
        baselines' names for ``norm_obs``, ``norm_reward``, ``clip_obs`` and ``clip_reward``.
    use_tf
        Has no effect, and warns.
    """

    keep_integer_space = False
    #: The hooks that a subclass or a patch overrides. They are looked for at each reset.
    _hooks: tuple[str, ...] = ("_obfilt",)
    #: Copies of the transforms that ``make`` put outside this, which get unscaled observations.
    #: SB3's off-policy learners store those, in a buffer that has the outermost space.
    _unscaled: Sequence[Transform] = ()
    #: Whether its rows are agents, which may be out of their game.
    _has_agents = False
    #: Which of the latest observations are real ones. None if all are.
    _real: Mask | None = None

    def __init__(
        self,
        venv: VecEnvLike,
        *,
        training: bool = True,
        norm_obs: bool = UNSET,
        norm_reward: bool = UNSET,
        clip_obs: float | None = UNSET,
        clip_reward: float | None = UNSET,
        gamma: float = 0.99,
        epsilon: float = 1e-8,
        norm_obs_keys: Keys = None,
        on_nonfinite: str = "raise",
        ob: bool = UNSET,
        ret: bool = UNSET,
        clipob: float | None = UNSET,
        cliprew: float | None = UNSET,
        use_tf: bool = False,
        keep_integer_space: bool = False,
    ) -> None:
        check_has_one_reward(venv, "VecNormalize")
        if use_tf:
            warnings.warn("use_tf has no effect: checkpoint state_dict() instead", stacklevel=2)
        self.training = training
        self.norm_obs = either(True, norm_obs=norm_obs, ob=ob)
        self.norm_reward = either(True, norm_reward=norm_reward, ret=ret)
        self.clip_obs = _limit("clip_obs", either(DEFAULT_CLIP, clip_obs=clip_obs, clipob=clipob))
        self.clip_reward = _limit(
            "clip_reward", either(DEFAULT_CLIP, clip_reward=clip_reward, cliprew=cliprew)
        )
        self.gamma, self.epsilon = fraction("gamma", gamma), not_negative("epsilon", epsilon)
        self.keep_integer_space |= keep_integer_space
        if not ret:
            self.ret_rms = None
        self.on_nonfinite = one_of("on_nonfinite", on_nonfinite, "raise", "skip")
        self.norm_obs_keys = (
            norm_obs_keys if isinstance(norm_obs_keys, str | None) else list(norm_obs_keys)
        )
        super().__init__(venv)
        if self.norm_obs:
            space, option = self.observation_space, "norm_obs_keys"
            paths = spaces.entries_to_normalize(
                space, self.norm_obs_keys, option, spaces.every_entry
            )
            self.obs_rms = spaces.new_statistics(space, paths, option)
        self._attach(venv, filter(is_from_make, layers(venv)))

    def train(self) -> None:
        self.training = True

    def eval(self) -> None:
        self.training = False

    def reset(self) -> Any:
        return self._obfilt(super().reset())

    def _after_reset(self, observations: Any) -> Any:
        self._check_has_data()
        self._find_hooks()
        if self._has_agents:
            self._real = _real_rows(self.reset_infos)
        self.old_obs, self.returns = observations, np.zeros(self.num_envs)
        for each in self._unscaled:
            observations = each.reset(observations, np.ones(self.num_envs, bool))
        return self.old_obs

    def _check_has_data(self) -> None:
        check_has_data([self._observations])

    def step_wait(self) -> VecStep:
        try:
            observations, rewards, dones, infos = self.venv.step_wait()
        except BaseException as error:
            self._step_failed(error)
            raise
        # An error from here on needs no reset: it only leaves this step out of the statistics.
        self.old_obs, self.old_reward = observations, rewards
        if self._unscaled:
            self._pass_on_unscaled(observations, dones)
        if self._has_agents:
            each = zip(dones, self.reset_infos, infos, strict=True)
            self._real = _real_rows([first if done else info for done, first, info in each])
        own, returns, ended = self._observations, self._rewards, _core.rows_where(dones)
        try:
            if not own.learns:
                observations = self._obfilt(observations)
            elif "_update_reward" in (hooks := self._hooks):
                observations = self._obfilt(observations)
                self._update_reward(rewards)
            else:
                commit = returns.propose(rewards)  # So that a bad reward changes nothing.
                if hooks or not own.enabled or type(own.rms) is dict:
                    observations = self._obfilt(observations)
                else:  # What that comes to, without three calls that would show on small batches.
                    own.update(observations, self._real)
                    observations = own.scale(observations)
                commit()
            rewards = self.normalize_reward(rewards)
        finally:
            for row in ended:
                returns.forget(row)
        if ended:
            infos = map_terminals(infos, dones, self._normalize_terminal)
        return observations, rewards, dones, infos

    def _pass_on_unscaled(self, observations: Any, dones: Array) -> None:
        masks = Masks(dones, dones, dones, None, [])
        for each in self._unscaled:
            observations, _ = each.step(observations, self.old_reward, masks, {})

    def _update_reward(self, reward: Array) -> None:
        """Learn from a step's rewards. SB3's subclasses override this."""
        self._rewards.propose(reward)()

    def _normalize_terminal(self, _row: int, obs: Any) -> Any:
        return self.normalize_obs(obs)

    def _obfilt(self, obs: Any) -> Any:
        """Learn from a batch, if training, and scale it. baselines' subclasses override this."""
        if self.training and self.norm_obs:
            self._observations.update(obs, self._real)
        return self.normalize_obs(obs)

    def normalize_obs(self, obs: Any) -> Any:
        """Scale observations to float32, without learning from them.

        Parameters
        ----------
        obs : ndarray or dict
            One observation, or a batch of any length.
        """
        if not self.norm_obs:
            return copy.deepcopy(obs)
        rms = self._observations.rms
        if type(rms) is not dict:
            return self._normalize_obs(obs, rms)
        return by_key(self._normalize_obs, obs, rms)

    def unnormalize_obs(self, obs: Any) -> Any:
        """Undo ``normalize_obs``, apart from its clipping.

        Parameters
        ----------
        obs : ndarray or dict
            One scaled observation, or a batch of any length.
        """
        if not self.norm_obs:
            return copy.deepcopy(obs)
        rms = self._observations.rms
        if type(rms) is not dict:
            return self._unnormalize_obs(obs, rms)
        return by_key(self._unnormalize_obs, obs, rms)

    def _normalize_obs(self, obs: Array, obs_rms: RunningMeanStd) -> Array:
        scaled: Array = self._observations.scale(obs, self._repeated(obs_rms, obs))
        return scaled

    def _unnormalize_obs(self, obs: Array, obs_rms: RunningMeanStd) -> Any:
        return self._observations.unscale(obs, self._repeated(obs_rms, obs))

    def _repeated(self, rms: RunningMeanStd, obs: Array) -> RunningMeanStd:
        """``rms`` for each frame, if ``obs`` is a stack that ``make`` builds outside this."""
        if not self._unscaled or (depth := np.shape(obs)[-1] // np.shape(rms.mean)[-1]) == 1:
            return rms
        return from_moments(np.tile(rms.mean, depth), np.tile(rms.var, depth), rms.count)

    def normalize_reward(self, reward: Array) -> Array:
        """Scale rewards to float32, without learning from them.

        Parameters
        ----------
        reward : ndarray
            Of any shape.
        """
        if not self._rewards.enabled:
            return np.array(reward, np.float32)
        return self._rewards.scale(reward, False)

    def unnormalize_reward(self, reward: Array) -> Any:
        """Undo ``normalize_reward``, apart from its clipping.

        Parameters
        ----------
        reward : ndarray
            Scaled rewards, of any shape.
        """
        return self._rewards.unscale(reward) if self.norm_reward else reward

    def get_original_obs(self) -> Any:
        """A copy of the latest observations, unscaled.

        In what ``make`` returns they are stacked and transposed as its observations are.
        """
        originals = copy.deepcopy(self.old_obs)
        for each in self._unscaled:
            originals = each.observe(originals)
        if not (self.norm_obs and any(isinstance(each, Stacker) for each in self._unscaled)):
            return originals
        # A stack's padding is zero after scaling, so before scaling it is the mean.
        shown, tree = self.normalize_obs(self.old_obs), Tree(self.observation_space)
        for each in assembly_of(self).outside(self._rewards):
            shown = each.observe(shown)
        parts = map(tree.flatten, (originals, shown, self.unnormalize_obs(shown)))
        for original, scaled, mean in zip(*parts, strict=True):
            np.copyto(original, mean, where=(original == 0) & (scaled == 0))
        return originals

    def get_original_reward(self) -> Array:
        """A copy of the latest rewards, unscaled."""
        return np.array(self.old_reward)

    def state_dict(self) -> dict[str, Any]:
        """The statistics and settings as built-in types, fit for JSON or a torch checkpoint."""
        loading.check_is_complete(self)
        return self._state()

    def _state(self) -> dict[str, Any]:
        extras = {"training": bool(self.training)}
        if self.keep_integer_space:
            extras["keep_integer_space"] = True
        return {**loading.state_of(self), **extras}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what ``state_dict`` gave, but for ``training``. On ValueError nothing changes."""
        loading.load(self, record.parse(state))
        self._shelved = None

    def save(self, save_path: StrPath, *, portable: bool = False) -> None:
        """Write the statistics and settings. An interrupted save leaves the old file whole.

        Parameters
        ----------
        save_path
            The file to write. It also gets those attributes of a subclass that are plain data.
        portable
            True writes SB3's own format, which SB3 loads where fastwrap is not installed.
        """
        state = self.state_dict()
        if not is_ours(type(self)):
            state[subclass.KEY] = subclass.describe(type(self).__name__, vars(self))
        if portable:
            file.write_for_sb3(state, self, save_path)
        else:
            file.write(state, save_path)

    @classmethod
    def load(
        cls: type[_Self], load_path: StrPath, venv: VecEnvLike, *, keep_integer_space: bool = False
    ) -> _Self:
        """Wrap an env with statistics that fastwrap or SB3 saved. No code in the file is run.

        Parameters
        ----------
        load_path
            The file. If a subclass wrote it, call that class's ``load``.
        venv
            The VecEnv to wrap.
        keep_integer_space
            As for the constructor. A file that was saved with it keeps it.
        """
        wrapper = cls.__new__(cls)
        try:
            wrapper.__setstate__(file.read(load_path))
            wrapper.keep_integer_space |= keep_integer_space
            wrapper.set_venv(venv)
        except ValueError as error:
            raise ValueError(f"cannot load {load_path}: {error}") from error
        return wrapper

    def set_venv(self, venv: VecEnvLike) -> None:
        """Give an unpickled wrapper its env.

        Parameters
        ----------
        venv : VecEnv
            The batch to wrap, which may be fastwrap's or another library's.

        Raises
        ------
        ValueError
            If it has one already, or if the statistics do not fit.
        """
        if self.venv is not None:
            raise ValueError("this VecNormalize has an env already")
        spaces.check_fit(self._observations.rms, modernize(venv.observation_space))
        VecEnvWrapper.__init__(self, venv)
        self._attach(venv, layers(venv))

    def __getstate__(self) -> dict[str, Any]:
        """As in SB3, a pickle or a copy leaves the env behind."""
        state = self._state()
        left_out = {
            "venv",
            "_unscaled",
            "_has_agents",
            "_real",
            "_observations",
            "_rewards",
            *state,
        }
        state["attributes"] = {k: v for k, v in vars(self).items() if k not in left_out}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state.get("attributes", {}), venv=None)
        saved = record.parse(state)
        if "norm_obs" not in saved:
            raise ValueError("the settings are missing or damaged")
        self._shelved, self.training = None, saved.get("training", True)
        self.norm_obs_keys = list(rms) if type(rms := saved.get("obs_rms")) is dict else None
        self.keep_integer_space |= saved.get("keep_integer_space", False)
        for each in normalizers_of(self):
            each.load({name: saved[key] for key, name in KEYS[each.kind].items() if key in saved})
        if subclass.KEY in state:
            subclass.restore(state[subclass.KEY], self, is_base=is_ours(type(self)))

    def _attach(self, venv: VecEnvLike, suspects: Iterable[Any]) -> None:
        check_not_twice(self, suspects)
        self.returns = np.zeros(venv.num_envs)
        self.old_reward = np.zeros(0)
        self._find_hooks()
        self._after_load()

    def _find_hooks(self) -> None:
        methods = {name: getattr(getattr(self, name), "__func__", None) for name in _HOOKS}
        self._hooks = tuple(name for name, own in _HOOKS.items() if methods[name] is not own)

    def _after_make(self) -> None:
        assembly = assembly_of(self)
        self._unscaled = copy.deepcopy(assembly.outside(self._rewards))
        self._has_agents = assembly.has_agents

    def _after_restore(self) -> None:
        self._find_hooks()
        if is_from_make(self) and not self._unscaled:  # The snapshot may be older than they are.
            self._after_make()

    _saving = Saving(
        keys={"unscaled": "_unscaled"},
        unsaved=("_hooks", "_has_agents", "_real"),
        after=_after_restore,
    )

    def _observe_again(self, observations: Any) -> Any:
        return self.normalize_obs(observations)

    def _after_load(self) -> None:
        """Bring what follows from the statistics and the settings up to date."""
        if (rms := self._observations.rms) is not None:
            self.norm_obs_keys = list(rms) if type(rms) is dict else None
        space = modernize(self.venv.observation_space)
        if self.norm_obs:
            keep = self.keep_integer_space
            space = spaces.scaled_space(space, self.obs_rms, self.clip_obs, keep)
        self.observation_space = space


_HOOKS = {
    name: getattr(VecNormalize, name)
    for name in ("_update_reward", "_obfilt", "normalize_obs", "_normalize_obs")
}


def _real_rows(infos: list[Info]) -> Mask:
    return np.array([ABSENT not in info for info in infos])


def _limit(name: str, value: float | None) -> float | None:
    return None if value is None else not_negative(name, value)

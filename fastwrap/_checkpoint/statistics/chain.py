"""Saving, restoring and freezing all the normalisers in a chain of wrappers, from any layer."""

from typing import Any

from fastwrap._checkpoint.statistics.loading import check_is_complete, load, refit, state_of
from fastwrap._checkpoint.statistics.record import parse
from fastwrap._transforms.chains.normalizers import KEYS, normalizers, normalizers_of, set_learning
from fastwrap._utils.layers import is_ours, layers, own_attribute
from fastwrap._utils.saving import Saving


class VectorChain:
    """For a Gymnasium vector env, and the base of VecEnvChain."""

    _saving = Saving(keys={"training": "_training"}, unsaved=("_assembly",))

    @property
    def training(self) -> bool:
        """Whether the normalisers learn. Assigning False freezes them all."""
        found = normalizers(self)
        return all(each.learns for each in found) if found else vars(self).get("_training", True)

    @training.setter
    def training(self, value: bool) -> None:
        vars(self)["_training"] = bool(value)
        set_learning(self, value)

    def state_dict(self) -> dict[str, Any]:
        """The normalisers' statistics and settings, as plain data for JSON or a checkpoint."""
        check_is_complete(self)
        return state_of(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what ``state_dict`` gave, in either API. On ValueError nothing has changed.

        Parameters
        ----------
        state
            It is refused if this env cannot take all of it, or needs more than it holds.
        """
        load(self, parse(state))


class VecEnvChain(VectorChain):
    """For a VecEnv. These names only stand in for those of a layer further in, and hide nothing."""

    def state_dict(self) -> dict[str, Any]:
        """The normalisers' statistics and settings, as plain data for JSON or a checkpoint."""
        return (_inner_method(self, "state_dict") or super().state_dict)()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore what ``state_dict`` gave, in either API. On ValueError nothing has changed.

        Parameters
        ----------
        state
            Statistics are refused if there is no normaliser to take them.
        """
        (_inner_method(self, "load_state_dict") or super().load_state_dict)(state)

    @property
    def training(self) -> bool:
        """Whether the normalisers learn. Assigning False freezes them all."""
        for layer in layers(self):
            if "training" in getattr(layer, "__dict__", ()):
                return vars(layer)["training"]  # type: ignore[no-any-return]
            if normalizers_of(layer):
                break
        return super().training

    @training.setter
    def training(self, value: bool) -> None:
        if is_ours(type(self)):
            VectorChain.training.__set__(self, value)  # type: ignore[attr-defined]
        else:  # A wrapper that was written for SB3 means a switch of its own.
            vars(self)["training"] = value


class NormalizerSetting:
    """A setting under VecNormalize's name, which reaches the normaliser inside a vector env.

    A user's subclass may mean something of its own by the name, and has it as a plain attribute.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name
        self._kind, self._attribute = next((k, x[name]) for k, x in KEYS.items() if name in x)

    def __get__(self, env: Any, owner: type | None = None) -> Any:
        if env is not None and self._name in vars(env):
            return vars(env)[self._name]
        if env is None or (normalizer := self._normalizer(env)) is None:
            raise AttributeError(f"this vector env has no normaliser with {self._name!r}")
        return getattr(normalizer, self._attribute)

    def __set__(self, env: Any, value: Any) -> None:
        if not is_ours(type(env)):
            vars(env)[self._name] = value
        elif (normalizer := self._normalizer(env)) and normalizer.can_set(self._attribute):
            setattr(normalizer, self._attribute, value)
            refit(env)
        elif self._attribute != "enabled" or bool(value) != (normalizer is not None):
            raise ValueError(
                f"{self._name} cannot be changed in this env; pass {self._name}={value!r} to "
                "fastwrap.vector.make"
            )

    def _normalizer(self, env: Any) -> Any:
        return next((each for each in normalizers(env) if each.kind is self._kind), None)


def stands_in(layer: Any, name: str) -> bool:
    """Whether ``layer`` has ``name`` only as a VecEnvChain."""
    inherited = vars(VecEnvChain).get(name)
    is_inherited = inherited is not None and getattr(type(layer), name, None) is inherited
    return is_inherited and name not in vars(layer)


def _inner_method(venv: Any, name: str) -> Any:
    """The method of a wrapper further in, if there is one as far as the first normaliser."""
    for layer in layers(venv):
        is_candidate = layer is not venv and not stands_in(layer, name)
        if is_candidate and (method := own_attribute(layer, name)):
            return method
        if normalizers_of(layer):
            break
    return None

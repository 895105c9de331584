"""Taking several actions as one step, without the work that only a shown frame needs."""

import copy
import itertools
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from gymnasium import Wrapper, wrappers

from fastwrap._simulators.journal import Journal
from fastwrap._utils.layers import layers
from fastwrap._utils.types import Env, Info

#: How many actions were taken, and then the five values of a step.
Repeated = tuple[int, Any, float, bool, bool, Info]
Repeat = Callable[[Env, list[Any]], Repeated]

_CHECKERS = (wrappers.OrderEnforcing, wrappers.PassiveEnvChecker)
# These count each step, but do not look at its observation.
_COUNTERS = (wrappers.TimeLimit, wrappers.RecordEpisodeStatistics)
# Renders that show the state as it is, and change nothing.
_PURE_RENDERS = (
    "gymnasium.envs.mujoco.mujoco_env.MujocoEnv.render",
    "shimmy.dm_control_compatibility.DmControlCompatibilityV0.render",
)


def repeat(env: Env, actions: Iterable[Any]) -> Repeated:
    """Take the actions until the episode ends, and sum the rewards."""
    count, total = 0, 0.0
    for action in actions:
        observation, reward, terminated, truncated, info = env.step(action)
        count, total = count + 1, total + float(reward)
        if terminated or truncated:
            break
    return count, observation, total, terminated, truncated, info


def find_repeat(env: Env) -> Repeat:
    """The quickest function that does for ``env`` what ``repeat`` does. Ask anew at each reset."""
    passed: list[Any] = []
    for layer in layers(env, "env"):
        find = _FINDERS.get(_name_of(type(layer)))
        if (find is None and type(layer) not in (*_CHECKERS, *_COUNTERS)) or _is_patched(layer):
            break
        if find is not None:
            return find(layer, passed) or repeat
        passed.append(layer)
    return repeat


def _is_patched(layer: Any) -> bool:
    """A snapshot's journal does not count, as it only notes each step and passes it on."""
    function = getattr(layer.step, "__func__", None)
    return function not in (type(layer).step, Journal.step)


def _for_doom(doom: Any, passed: list[Any]) -> Repeat | None:
    """Buffers of sound and of notifications would cover the whole skip, and not its last tic."""
    is_watched = any(type(layer) in _COUNTERS for layer in passed) or doom.render_mode == "human"
    return None if is_watched or doom.audio or doom.notifications else partial(_on_doom, doom)


def _on_doom(doom: Any, env: Env, actions: list[Any]) -> Repeated:
    """The engine skips each run of one action, and draws only its last tic."""
    count, total, tics = 0, 0.0, doom.frame_skip
    for _, same in itertools.groupby(actions, id):
        run, began = list(same), doom.game.get_episode_time()
        doom.frame_skip = tics * len(run)
        try:
            observation, reward, terminated, truncated, info = env.step(run[0])
        finally:
            doom.frame_skip = tics
        played = doom.game.get_episode_time() - began  # The exit of a level resets this clock.
        count += -(-played // tics) if played > 0 else len(run)
        total += float(reward)
        if terminated or truncated:
            break
    return count, observation, total, terminated, truncated, info


class _OnRetro:
    """Reads one screen, and judges a frame only if that could give a reward or end the game.

    Judging copies all of the console's memory, which takes a fifth as long as the frame. Without a
    script, the verdict follows from the game's variables and from how they have just changed. So
    once they have stood still for a frame to no effect, that holds until one of them moves.
    """

    def __init__(self, retro: Any) -> None:
        self._retro = retro
        self._has_scripts: bool | None = None
        self._judged: Info | None = None  # The variables at the last frame that was judged.
        self._is_quiet = False

    def __call__(self, env: Env, actions: list[Any]) -> Repeated:
        retro = self._retro
        if retro.movie or retro.img is None or retro.render_mode == "human":
            return repeat(env, actions)
        emulator, data, count, total, held, done = retro.em, retro.data, 0, 0.0, None, False
        if self._has_scripts is None:
            self._has_scripts = _has_scripts(data)
        if data.lookup_all() != self._judged:  # Something else has moved the game.
            self._judged, self._is_quiet = None, False
        for action in actions:
            if action is not held:
                held, buttons = action, retro.action_to_array(action)[0]
            emulator.set_button_mask(buttons, 0)
            emulator.step()
            count += 1
            is_still = not self._has_scripts and data.lookup_all() == self._judged
            if is_still and self._is_quiet:
                continue
            data.update_ram()
            reward, done = data.current_reward(), bool(data.is_done())
            self._judged, self._is_quiet = data.lookup_all(), is_still and not (reward or done)
            total += reward
            if done:
                break
        return count, retro._update_obs(), total, done, False, dict(data.lookup_all())


def _for_retro(retro: Any, passed: list[Any]) -> Repeat | None:
    return _OnRetro(retro) if retro.players == 1 and not passed else None


def _has_scripts(data: Any) -> bool:
    """A scenario can be read back only from a file."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "scenario.json")
        if not data.save(None, path):
            return True
        with open(path, encoding="utf-8") as file:
            return bool(json.load(file).get("scripts"))


def _for_render_observation(wrapper: Any, passed: list[Any]) -> Repeat | None:
    *outer, robot = layers(wrapper, "env")
    checkers = (Wrapper.render, *(checker.render for checker in _CHECKERS))
    is_pure = _name_of(type(robot).render) in _PURE_RENDERS and all(
        type(layer).render in checkers for layer in outer
    )
    if not is_pure or any("render" in vars(layer) for layer in (*outer, robot)):
        return None
    return partial(_render_last, wrapper, "func", None) if _are_blind(passed) else None


def _for_dm_control(shim: Any, passed: list[Any]) -> Repeat | None:
    if _name_of(type(shim._env)) != "dm_control.suite.wrappers.pixels.Wrapper":
        return None
    fused = partial(_render_last, shim._env, "_add_pixel_observation", _from_time_step)
    return fused if _are_blind(passed) else None


def _from_time_step(time_step: Any) -> Any:
    return sys.modules["shimmy.utils.dm_env"].dm_obs2gym_obs(time_step.observation)


def _are_blind(passed: list[Any]) -> bool:
    """Gymnasium's checker looks at the observations of its first two steps."""
    checkers = (layer for layer in passed if type(layer) is wrappers.PassiveEnvChecker)
    return all(x.checked_step and getattr(x, "checked_data_reuse", True) for x in checkers)


def _render_last(
    owner: Any, name: str, convert: Callable[[Any], Any] | None, env: Env, actions: list[Any]
) -> Repeated:
    """``owner``'s function ``name`` adds a render to what it is given. Call it only at the end."""
    given = []

    def pass_on(bare: Any) -> Any:
        given.append(bare)
        return bare

    with _replaced(owner, name, pass_on):
        count, _, total, terminated, truncated, info = repeat(env, actions)
    shown = getattr(owner, name)(given[-1])
    return count, convert(shown) if convert else shown, total, terminated, truncated, info


def _for_robosuite(wrapper: Any, passed: list[Any]) -> Repeat | None:
    """Cameras are read in the middle of a step, so the last step must be known beforehand."""
    task = wrapper.env
    ends_on_time = type(task).__module__.startswith("robosuite.environments.") and (
        task._post_action.__qualname__ == "MujocoEnv._post_action"
    )
    return partial(_on_robosuite, task) if ends_on_time and not passed else None


def _on_robosuite(task: Any, env: Env, actions: list[Any]) -> Repeated:
    plain = sys.modules["robosuite.utils.observables"]
    cameras = [each for each in task._observables.values() if each.modality == "image"]
    kinds = {(x._filter, x._corrupter, x._delayer, x._sampling_timestep) for x in cameras}
    if kinds != {(plain.NO_FILTER, plain.NO_CORRUPTION, plain.NO_DELAY, task.control_timestep)}:
        return repeat(env, actions)
    steps = len(actions) if task.ignore_done else min(len(actions), task.horizon - task.timestep)
    updates = steps * int(task.control_timestep / task.model_timestep)
    with ExitStack() as stack:
        for camera in cameras:
            if camera._sensor.__module__.startswith("robosuite."):
                sensor = _only_last_reading(camera, updates, task.model_timestep)
                stack.enter_context(_replaced(camera, "_sensor", plain.sensor("image")(sensor)))
        return repeat(env, actions)


def _only_last_reading(camera: Any, updates: int, seconds: float) -> Callable[[Info], Any]:
    """A sensor that draws only the last picture that is due in so many updates of ``camera``.

    Disabling the camera until then would shift its schedule, and so change that picture.
    """
    due: list[Info] = []
    trial, draw = copy.copy(camera), camera._sensor
    trial._sensor = due.append
    for _ in range(updates):
        trial.update(seconds, {})

    def sensor(cache: Info) -> Any:
        due.pop()
        return camera._current_observed_value if due else draw(cache)

    return sensor


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    attributes = vars(owner)
    own = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(own)


def _name_of(thing: Any) -> str:
    return f"{thing.__module__}.{thing.__qualname__}"


# By class. Each is given that layer, and the checkers and counters on the way to it.
_FINDERS: dict[str, Callable[[Any, list[Any]], Repeat | None]] = {
    "gymnasium.wrappers.transform_observation.AddRenderObservation": _for_render_observation,
    "robosuite.wrappers.gym_wrapper.GymWrapper": _for_robosuite,
    "shimmy.dm_control_compatibility.DmControlCompatibilityV0": _for_dm_control,
    "stable_retro.retro_env.RetroEnv": _for_retro,
    "vizdoom.gymnasium_wrapper.base_gymnasium_env.VizdoomEnv": _for_doom,
    "vizdoom.gymnasium_wrapper.gymnasium_env_defns.VizdoomScenarioEnv": _for_doom,
}

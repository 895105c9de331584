"""Carrying out requests on a shard's envs, in the process where they live."""

import functools
import inspect
import secrets
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any

import gymnasium as gym

from fastwrap import _core
from fastwrap._engine import buffer_pools
from fastwrap._engine.calls import (
    CALLS,
    FINISH,
    LAST_FRAME,
    SAVE,
    SET_OPTIONS,
    SETTERS,
    SNAPSHOT_COMMANDS,
)
from fastwrap._engine.env_snapshots import EnvSnapshots
from fastwrap._engine.messages import (
    Answered,
    Attach,
    Build,
    Call,
    Description,
    Publish,
    Request,
    Reset,
    Resume,
    Step,
    Stepped,
)
from fastwrap._engine.sharing import ContextWatch, watching_variables
from fastwrap._logs.writer import resuming_logs
from fastwrap._simulators.games.game import Game, agents_of
from fastwrap._simulators.mujoco_step import fused_step, printed
from fastwrap._simulators.old_gym import as_gymnasium
from fastwrap._transforms.chains.reading import chain_in_env
from fastwrap._utils.layers import layers, own_attribute
from fastwrap._utils.types import Array, Env, EnvFactory, Info


class Runner:
    """Runs the envs with these ``ids``. ``current[0]`` names the one being called."""

    _stepper: "_core.Stepper[Stepped]"

    def __init__(self, ids: list[int], env_fns: Sequence[EnvFactory], current: Array) -> None:
        self.envs: list[Env] = []
        self.env_fns, self.current = env_fns, current
        self._places = {env_id: place for place, env_id in enumerate(ids)}
        self.watch = ContextWatch(len(ids))
        self._frames_shown: dict[int, Array] = {}
        self._snapshots = EnvSnapshots()
        current[0] = ids[0]

    def run(self, request: Request) -> Stepped | Answered:
        if type(request) in self.watch.awaited:
            return self.watch.around(self.run, request)
        if type(request) is Step:
            return self._stepper.step(*request)
        match request:
            case Reset(ids, seeds, options, slot):
                keywords = list(map(self._reset_keywords, ids, seeds, options))
                return self._stepper.reset(ids, keywords, slot)
            case Call(_, command) if command in SNAPSHOT_COMMANDS:
                return Answered(self._for_snapshot(request))
            case Call(ids, command, arguments, wants_results):
                results = list(map(functools.partial(self._call, command), ids, arguments))
                return Answered(results if wants_results else [])
            case Build(is_replacement):
                with resuming_logs() if is_replacement else nullcontext():
                    variables = self._build()
                return Answered(list(map(_describe, self.envs, variables)))
            case Attach(buffers, convention):
                self._attach, ids = request, list(self._places)
                self._stepper = _core.Stepper(
                    self.envs, ids, buffers, convention, self.current, Stepped
                )
                for env_id, env in zip(ids, self.envs, strict=True):
                    if (step := fused_step(env)) is not None:
                        self._stepper.fused_steps[env_id] = step
            case Publish(leaf):
                buffers, _, file = self._attach
                assert file is not None
                writer = buffer_pools.open_writer(file, request, buffers.observations[leaf])
                self._stepper.writers.append(writer)
            case Resume(seeds):
                self._stepper.resume(map(_seed_for_replacement, self.envs, seeds))
        return Answered([])

    def close(self) -> None:
        """Close every env, even if one of them raises."""
        with ExitStack() as stack:
            for env_id, env in reversed(list(zip(self._places, self.envs, strict=False))):
                stack.callback(env.close)
                stack.callback(self.current.fill, env_id)

    def _build(self) -> list[dict[str, str]]:
        """Returns the environment variables that each factory set."""
        variables: list[dict[str, str]] = []
        env_fns, self.env_fns = self.env_fns, ()  # They may not be picklable, as the envs are.
        for env_id, env_fn in zip(self._places, env_fns, strict=True):
            self.current[0] = env_id
            variables.append({})
            with watching_variables(variables[-1].__setitem__):
                self.envs.append(as_gymnasium(env_fn()))
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise ValueError("the factories returned the same env twice; each must make a new one")
        return variables

    def _call(self, command: str, env_id: int, arguments: tuple[Any, ...]) -> Any:
        self.current[0] = env_id
        if command == SET_OPTIONS:
            (self._stepper.default_options[env_id],) = arguments
            return None
        if command == LAST_FRAME:
            frame, self._stepper.last_frames[env_id] = self._stepper.last_frames.get(env_id), None
            self._frames_shown = {env_id: frame} if arguments[0] and frame is not None else {}
            return bool(self._frames_shown)
        if command == "render" and env_id in self._frames_shown:
            return self._frames_shown[env_id]
        if command not in SETTERS:
            self._stepper.make_ready(env_id)
        return CALLS[command](self.envs[self._places[env_id]], *arguments)

    def _root_of(self, env_id: int) -> Info:
        self.current[0] = env_id
        return {"env": self.envs[self._places[env_id]], "loss": self._stepper.loss_of(env_id)}

    def _for_snapshot(self, call: Call) -> list[Any]:
        """Beside the envs' own state, this keeps their default options, losses and rows."""
        results = self._snapshots.run(call, self._root_of)
        for place, (env_id, result) in enumerate(zip(call.envs, results, strict=True)):
            if call.command == SAVE and not isinstance(result, str):
                results[place] = result, self._stepper.default_options.get(env_id)
            elif call.command == FINISH and result:
                self._stepper.set_loss(env_id, *result["loss"])
                self._attach.buffers.set_rows(env_id, *call.arguments[place])
                results[place] = None
        return results

    def _reset_keywords(self, env_id: int, seed: int | None, options: Info | None) -> Info:
        env, always = self.envs[self._places[env_id]], self._attach.convention.reset_keywords
        return {
            name: value
            for name, value in {"seed": seed, "options": options}.items()
            if value is not None or (name in always and _reset_takes(env, name))
        }


def _describe(env: Env, variables: dict[str, str]) -> Description:
    agents = agents_of(env)
    writers = (own_attribute(layer, "results_writer") for layer in layers(env, "env"))
    return Description(
        env.row_space if isinstance(env, Game) else env.observation_space,
        agents[0].action_space if agents else env.action_space,
        dict(env.metadata),
        env.render_mode,
        getattr(env.unwrapped.spec, "id", None),
        type(env.unwrapped).__module__,
        env.has_wrapper_attr("has_reset"),
        printed(env),
        chain_in_env(env),
        tuple(variables.items()),
        agents,
        tuple(each.file_handler.name for each in writers if hasattr(each, "file_handler")),
    )


def _seed_for_replacement(env: Env, seed: int | None) -> int | None:
    """An env that its own factory seeds would otherwise play its first episodes again."""
    return secrets.randbits(31) if seed is None and _reset_takes(env, "seed") else seed


def _reset_takes(env: Env, name: str) -> bool:
    each = (_parameters(type(layer).reset) for layer in layers(env, "env") if _is_env(layer))
    return all(name in parameters or "**" in parameters for parameters in each)


def _is_env(layer: object) -> bool:
    """A simulator may keep something of its own under the name ``env``."""
    return isinstance(layer, gym.Env)


@functools.lru_cache(256)
def _parameters(function: Callable[..., Any]) -> frozenset[str]:
    """The names of a function's parameters, with "**" for one that takes any keyword."""
    parameters = inspect.signature(function).parameters.values()
    return frozenset("**" if each.kind is each.VAR_KEYWORD else each.name for each in parameters)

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
from fastwrap._engine.borrowing import Borrowed, flush_files
from fastwrap._engine.calls import (
    CALLS,
    CHECK,
    FINISH,
    LAST_FRAME,
    METHOD_CALLS,
    RESTORE,
    RESTORE_AGAIN,
    SAVE,
    SET_OPTIONS,
    SETTERS,
    SNAPSHOT_COMMANDS,
    ChangeDetector,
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
from fastwrap._engine.replacement import continuing_logs, logs_detached
from fastwrap._engine.scopes import OUTSIDE, Scopes, VariableConflict, guarding_variables
from fastwrap._simulators import simulator_of
from fastwrap._simulators.games.game import Game, agents_of
from fastwrap._simulators.mujoco_step import fused_step, printed
from fastwrap._simulators.old_gym import as_gymnasium
from fastwrap._transforms.chains.reading import chain_in_env
from fastwrap._utils.layers import layers, own_attribute
from fastwrap._utils.types import Array, Env, EnvFactory, Info


class Runner:
    """Runs the envs with these ``ids``, each in its scope. ``current[0]`` names the one in use.

    With a ``batch_seed``, each has its own global generators. ``is_drop_in`` is for DummyVecEnv and
    its like, whose scripts reach into the envs and expect them to share all that a process has.
    """

    _stepper: "_core.Stepper[Stepped]"

    def __init__(
        self,
        ids: list[int],
        env_fns: Sequence[EnvFactory],
        current: Array,
        batch_seed: int | None,
        *,
        is_drop_in: bool = False,
    ) -> None:
        self.envs: list[Env] = []
        self.env_fns, self.current, self._is_drop_in = env_fns, current, is_drop_in
        self._is_borrowing = any(type(env_fn) is Borrowed for env_fn in env_fns)
        self._places = {env_id: place for place, env_id in enumerate(ids)}
        self._scopes = Scopes(batch_seed, leaves_context=is_drop_in)
        self._scopes.watches_opengl = len(ids) > 1 or not is_drop_in
        self._detector: ChangeDetector | None = None
        self._frames_shown: dict[int, Array] = {}
        self._snapshots = EnvSnapshots()
        current[0] = ids[0]

    def run(self, request: Request) -> Stepped | Answered:
        try:
            return self._stepper.step(*request) if type(request) is Step else self._run(request)
        finally:
            self._scopes.enter(OUTSIDE)

    def close(self) -> None:
        """Close every env, even if one of them raises."""
        with ExitStack() as stack:
            stack.callback(self._scopes.close)
            for env_id, env in reversed(list(zip(self._places, self.envs, strict=False))):
                stack.callback(flush_files if self._is_borrowing else _close, env)
                stack.callback(self._enter, env_id)

    def _run(self, request: Request) -> Stepped | Answered:
        match request:
            case Reset(ids, seeds, options, slot):
                keywords = list(map(self._reset_keywords, ids, seeds, options))
                return self._stepper.reset(ids, keywords, slot)
            case Call(_, command) if command in SNAPSHOT_COMMANDS:
                return Answered(self._for_snapshot(request))
            case Call(_, command) if command == RESTORE_AGAIN:
                self._restore_again(request)
            case Call(ids, command, arguments):
                each = list(map(functools.partial(self._call, command), ids, arguments))
                results = [result for result, _ in each if request.wants_results]
                return Answered(results, any(has_changed for _, has_changed in each))
            case Build(is_replacement):
                with continuing_logs(self.envs) if is_replacement else nullcontext():
                    return Answered(self._build())
            case Attach(buffers, convention):
                self._attach, ids = request, list(self._places)
                self._stepper = _core.Stepper(
                    self.envs, ids, buffers, convention, self.current, self._scopes, Stepped
                )
                for env_id, env in zip(ids, self.envs, strict=True):
                    if (step := fused_step(env)) is not None:
                        self._stepper.fused_steps[env_id] = step
                if buffers.backup or convention.has_spares:
                    self._detector = ChangeDetector()
            case Publish(leaf):
                buffers, _, file = self._attach
                assert file is not None
                writer = buffer_pools.open_writer(file, request, buffers.observations[leaf])
                self._stepper.writers.append(writer)
            case Resume(seeds):
                self._stepper.resume(map(self._seed_for_replacement, self._places, seeds))
        return Answered([])

    def _enter(self, env_id: int) -> Env:
        self.current[0] = env_id
        self._scopes.enter(self._places[env_id])
        return self.envs[self._places[env_id]]

    def _build(self) -> list[Description | str]:
        env_fns, self.env_fns = self.env_fns, ()  # They may not be picklable, as the envs are.
        ids, variables, reason = list(self._places), set[tuple[str, str]](), ""
        for place, (env_id, env_fn) in enumerate(zip(ids, env_fns, strict=False)):
            self.current[0] = env_id
            self._scopes.enter_new(place, env_id)
            try:
                with guarding_variables(variables, is_first=self._is_drop_in or not place):
                    self.envs.append(env := as_gymnasium(env_fn()))
            except VariableConflict as conflict:
                reason = "the factory of env {} sets {} to {!r}".format(env_id, *conflict.args)
                break
            self._scopes.adopt_context(env)
            simulator = simulator_of(env.unwrapped)
            if simulator.needs and simulator.needs.own_process and not self._is_drop_in:
                reason = f"{simulator.name} runs only one env in a process"
                break
        if len({id(env.unwrapped) for env in self.envs}) < len(self.envs):
            raise ValueError("the factories returned the same env twice; each must make a new one")
        built, left = ids[: len(self.envs)], ids[len(self.envs) :]
        self._places = {env_id: place for place, env_id in enumerate(built)}
        return [*map(_describe, map(self._enter, built)), *[reason] * len(left)]

    def _call(self, command: str, env_id: int, arguments: tuple[Any, ...]) -> tuple[Any, bool]:
        """The result, and whether the env has been changed."""
        env = self._enter(env_id)
        if command == SET_OPTIONS:
            (self._stepper.default_options[env_id],) = arguments
            return None, True
        if command == LAST_FRAME:
            frame, self._stepper.last_frames[env_id] = self._stepper.last_frames.get(env_id), None
            self._frames_shown = {env_id: frame} if arguments[0] and frame is not None else {}
            return bool(self._frames_shown), False
        if command == "render" and env_id in self._frames_shown:
            return self._frames_shown[env_id], False
        if command not in SETTERS:
            self._stepper.make_ready(env_id)
        if command in METHOD_CALLS:
            if arguments[0] == "reset" and (seed := arguments[-1].get("seed")) is not None:
                self._scopes.seed(seed)
            if self._detector:
                return self._detector.call(command, env, *arguments)
        return CALLS[command](env, *arguments), command in SETTERS

    def _root_of(self, env_id: int) -> Info:
        return {"env": self._enter(env_id), "loss": self._stepper.loss_of(env_id)}

    def _for_snapshot(self, call: Call) -> list[Any]:
        """Beside the envs' own state, this keeps default options, streams, losses and rows."""
        results = self._snapshots.run(call, self._root_of)
        for place, (env_id, result) in enumerate(zip(call.envs, results, strict=True)):
            if call.command == SAVE and not isinstance(result, str):
                self._enter(env_id)
                options = self._stepper.default_options.get(env_id)
                results[place] = result, options, self._scopes.generator_state()
            elif call.command == FINISH and result:
                self._stepper.set_loss(env_id, *result["loss"])
                rows, generators = call.arguments[place]
                self._attach.buffers.set_rows(env_id, rows)
                self._enter(env_id)
                self._scopes.set_generator_state(generators)
                results[place] = None
        return results

    def _restore_again(self, check: Call) -> None:
        """Give the envs what a snapshot had set in the lost ones, but not its episodes."""
        for env_id in check.envs:
            self._stepper.make_ready(env_id)
        stages = {CHECK: check.arguments, RESTORE: [(False,)], FINISH: [(None,)]}
        with logs_detached(self.envs):
            for command, arguments in stages.items():
                result, *_ = self._snapshots.run(
                    Call(check.envs, command, arguments), self._root_of
                )
                if isinstance(result, str):
                    raise ValueError(result)
        for env in self.envs:
            _core.give_up_episode(env)

    def _seed_for_replacement(self, env_id: int, seed: int | None) -> int | None:
        """An env that its own factory seeds would otherwise play its first episodes again."""
        env, drawn = self._enter(env_id), secrets.randbits(31)
        self._scopes.seed(drawn if seed is None else seed)
        return drawn if seed is None and _reset_takes(env, "seed") else seed

    def _reset_keywords(self, env_id: int, seed: int | None, options: Info | None) -> Info:
        env, always = self.envs[self._places[env_id]], self._attach.convention.reset_keywords
        return {
            name: value
            for name, value in {"seed": seed, "options": options}.items()
            if value is not None or (name in always and _reset_takes(env, name))
        }


def _close(env: Env) -> None:
    env.close()


def _describe(env: Env) -> Description:
    agents = agents_of(env)
    writers = (own_attribute(layer, "results_writer") for layer in layers(env, "env"))
    return Description(
        env.row_space if isinstance(env, Game) else env.observation_space,
        agents[0].action_space if agents else env.action_space,
        dict(env.metadata or {}),
        env.render_mode,
        getattr(env.unwrapped.spec, "id", None),
        type(env.unwrapped).__module__,
        env.has_wrapper_attr("has_reset"),
        printed(env),
        chain_in_env(env),
        agents,
        tuple(each.file_handler.name for each in writers if hasattr(each, "file_handler")),
    )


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

"""``fastwrap bench``."""

import itertools
import json
import statistics
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import fastwrap
from fastwrap._cli import advice, peers
from fastwrap._cli.timing import race, ratio, stepping
from fastwrap._engine.system import usable_cores
from fastwrap._pipelines import catalog
from fastwrap._pipelines.recipes import Raw
from fastwrap._pipelines.sources import resolve
from fastwrap._simulators.ale import plain_actions
from fastwrap._simulators.source import Source

# Above this, a process per env takes more memory than a comparison is worth.
_MAX_PROCESSES = 64
_SIMULATOR, _DEFAULT = "simulator", "n_workers='auto'"
# A layout that leads the default by less than this is within the noise.
_CLEAR_LEAD = 1.05


def bench(
    env_id: str,
    num_envs: int,
    rounds: int,
    as_json: bool,
    pipeline: str,
    env_kwargs: Any,
    **options: Any,
) -> None:
    """``options`` are the recipe's. The peers have the usual pipeline, so any rules them out."""
    source, kwargs = resolve(env_id), env_kwargs or {}
    if not isinstance(kwargs, dict):
        raise TypeError("bench takes one dict of --env-kwargs for all envs")
    usual = source.usual_recipe(kwargs)
    recipe = catalog.choose(pipeline, usual, options, vector=False)
    others = {} if options or recipe.name != usual else peers.available(source, num_envs, kwargs)
    chosen = {"pipeline": pipeline} if pipeline != "auto" else {}
    given: dict[str, Any] = chosen | ({"env_kwargs": kwargs} if kwargs else {}) | options
    # The peers' pipelines normalise vectors, so ours does the same work.
    work: dict[str, Any] = {"normalize": True} if hasattr(recipe, "normalize") else {}
    make = partial(fastwrap.make, env_id, num_envs, seed=0, **(work | given))
    bare_kwargs = recipe.env_kwargs(source, 0) | kwargs
    layouts = _layouts(source, num_envs)
    with ExitStack() as stack:
        contenders, descriptions = {}, {}
        for name, n_workers in layouts.items():
            venv = stack.enter_context(make(n_workers=n_workers))
            contenders[name], descriptions[name] = stepping(venv), venv.unwrapped._describe()[0]
        for name, build in others.items():
            if num_envs <= _MAX_PROCESSES or not name.endswith(("SubprocVecEnv", "Async")):
                try:
                    contenders[name] = stepping(stack.enter_context(closing(build())))
                except Exception as error:
                    warnings.warn(f"{name} is left out, as it failed: {error!r}", stacklevel=1)
        if not source.is_batched:
            contenders[_SIMULATOR] = bare_simulator(source, stack, recipe, kwargs)
        rates = race(contenders, rounds)

    bare = rates.pop(_SIMULATOR, None)
    speeds = {name: num_envs * statistics.median(each) for name, each in rates.items()}
    relative = {name: ratio(each, rates[_DEFAULT]).median for name, each in rates.items()}
    best = max(layouts, key=relative.__getitem__)
    best = best if relative[best] >= _CLEAR_LEAD else _DEFAULT
    # Against the one-process layout; for a simulator that rules that out, against busy cores.
    serial = "n_workers=0" if "n_workers=0" in layouts else best
    busy = 1 if serial == "n_workers=0" else min(usable_cores(), num_envs)
    in_vector = catalog.defaults(catalog.available(vector=True)[recipe.name], vector=True)
    can_halve = num_envs > 1 and not source.is_batched and options.keys() <= in_vector.keys()
    # The main process's time grows with its workers. A simulator may need one for each env.
    workers = min(usable_cores(), num_envs) if len(layouts) > 1 else None
    main = (
        None
        if source.is_batched
        else advice.measure_main_process(env_id, num_envs, workers, rounds, **given)
    )
    report = {
        "env_id": env_id,
        "num_envs": num_envs,
        "cores": usable_cores(),
        "backend": fastwrap.kernels.backend(),
        "results": [
            {
                "name": f"fastwrap {name}" if name in layouts else name,
                "layout": descriptions.get(name),
                "steps_per_second": round(speeds[name]),
                "relative": round(relative[name], 3),
            }
            for name in sorted(relative, key=relative.__getitem__, reverse=True)
        ],
        "simulator_share": bare
        and round(min(1, ratio(rates[serial], bare).median * num_envs / busy), 3),
        "main_process": main,
        "reset": None if source.is_batched else advice.measure_resets(source, bare_kwargs),
        "overlap": advice.measure_batch_size(env_id, num_envs, rounds, **given)
        if can_halve
        else None,
        "recommended": {**given, "n_workers": layouts[best]},
    }
    print(json.dumps(report, indent=2) if as_json else _as_text(report))


def bare_simulator(
    source: Source, stack: ExitStack, recipe: Raw | None = None, env_kwargs: Any = None
) -> Callable[[], None]:
    """One agent step's worth of one bare env, with its resets."""
    recipe = recipe or catalog.usual(source)
    env: Any = stack.enter_context(source.make(**recipe.env_kwargs(source, 0) | (env_kwargs or {})))
    env.reset(seed=0)
    actions = itertools.cycle([env.action_space.sample() for _ in range(997)])
    frames = range(getattr(recipe, "frame_skip", 1))
    game = env.unwrapped
    ale_actions = plain_actions(game) or []

    def step_atari() -> None:
        action = ale_actions[next(actions)]
        for _ in frames:
            game.ale.act(action)
        if game.ale.game_over():
            game.ale.reset_game()

    def step() -> None:
        action = next(actions)
        if any(any(env.step(action)[2:4]) for _ in frames):
            env.reset()

    return step_atari if ale_actions else step


def _layouts(source: Source, num_envs: int) -> dict[str, Any]:
    counts: list[Any] = ["auto"]
    if not ((source.needs and source.needs.own_process) or source.is_batched):
        per_core = min(usable_cores(), num_envs)
        counts += [0, per_core, *([num_envs] if num_envs <= _MAX_PROCESSES else [])]
    return {f"n_workers={count!r}": count for count in counts}


def _as_text(report: dict[str, Any]) -> str:
    lines = [
        "{env_id}, {num_envs} envs, {cores} cores, backend {backend}".format(**report),
        "",
        f"{'':<28}{'steps/s':>9}{'relative':>10}",
    ]
    for row in report["results"]:
        line = "{name:<28}{steps_per_second:>9}{relative:>10.2f}".format(**row)
        lines.append(f"{line}   {row['layout'] or ''}".rstrip())
    lines.append("")
    if report["simulator_share"] is not None:
        lines.append(
            f"The simulator takes {report['simulator_share']:.0%} of a step in one process."
        )
    lines += advice.as_text(report["reset"], report["overlap"], report["main_process"])
    keywords = (f"{name}={value!r}" for name, value in report["recommended"].items())
    call = ", ".join([repr(report["env_id"]), str(report["num_envs"]), *keywords])
    return "\n".join([*lines, f"Recommended: fastwrap.make({call})"])

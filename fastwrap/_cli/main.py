"""The command line: its arguments, and how it fails."""

import argparse
import ast
import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NoReturn

import fastwrap
from fastwrap._api.snapshots.check import check_packing
from fastwrap._cli.bench import bench
from fastwrap._cli.exec import execute, exiting_on_ctrl_c, prepare
from fastwrap._cli.run import run
from fastwrap._logs.plot import picture_path
from fastwrap._pipelines import catalog
from fastwrap._pipelines.sources import resolve
from fastwrap._utils.checks import require

_EXAMPLES = {
    "run": [
        "CartPole-v1",
        "BreakoutNoFrameskip-v4 --num-envs 8 --steps 20000 --seed 0 --log-dir runs/random",
        """Pendulum-v1 --env-kwargs '{"g": 1.62}' --workers 2""",
        "ALE/Pong-v5 --frame-stack 2 --clip-reward false",
        "ALE/Pong-v5 --steps 2000 --video pong.mp4 --preview pong.png",
    ],
    "bench": [
        "HalfCheetah-v5 --num-envs 16",
        "ALE/Pong-v5 --screen-size 64",
        "my_package:MyEnv-v0 --json",
    ],
    "check": ["HalfCheetah-v5", "my_package:MyEnv-v0 --steps 10000"],
    "plot": [
        "runs/a runs/b -o curves.png",
        "runs/a --x episodes --y is_success --window 20",
        "runs/ppo runs/a2c --labels PPO A2C --title Pong --x-max 1e7 -o pong.pdf --csv pong.csv",
    ],
    "exec": [
        "train.py --seed 1",
        "-m rl_zoo3.train --algo ppo --env PongNoFrameskip-v4",
        "--replay -m rl_zoo3.train --algo dqn --env PongNoFrameskip-v4",
    ],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    ours, programs = _split(list(sys.argv[1:] if argv is None else argv))
    arguments = vars(_parser().parse_args(ours))
    command = arguments.pop("command")
    if command is not prepare:
        # So that "module:id" finds a module in the working folder, as under `python -m`.
        sys.path.append(os.getcwd())
    status = _attempt(command, arguments)
    if command is prepare and not status:  # The program's errors and warnings are its own.
        with exiting_on_ctrl_c() if arguments["mpi"] else nullcontext():
            execute(arguments["target"], arguments["is_module"], programs)
    return status


def _split(argv: list[str]) -> tuple[list[str], list[str]]:
    """Our arguments, and those of the program that ``exec`` runs, which argparse must not see."""
    if argv[:1] == ["exec"]:
        for count, argument in enumerate(argv[1:], 2):
            if not argument.startswith("-"):
                return argv[:count], argv[count:]
    return argv, []


def _attempt(command: Callable[..., None], arguments: dict[str, Any]) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: _say("warning", message)
        try:
            command(**arguments)
        except KeyboardInterrupt:
            return 130
        except Exception as error:
            if os.environ.get("FASTWRAP_TRACEBACK"):
                raise
            _say("error", str(error).partition("\n\n")[0] or type(error).__name__)
            return 1
    return 0


def _say(level: str, message: object) -> None:
    print(f"fastwrap: {level}: {' '.join(str(message).split())}", file=sys.stderr)


def _check(env_id: str, steps: int, seed: int, **options: Any) -> None:
    source = resolve(env_id)
    if not (source.needs or source.is_batched):  # The simulators that we know need no trial.
        make_batch = partial(fastwrap.make, env_id, 3, seed=seed, **options)
        print(f"{env_id} {check_packing(make_batch, steps, seed)}")
    make_env = partial(fastwrap.make, env_id, n_workers=0, snapshots=True, **options)
    report = fastwrap.check(make_env, steps=steps, seed=seed)
    if not report:
        raise ValueError(f"{env_id} is {report}")
    print(f"{env_id} is {report}")


def _plot(dirs: list[str], output: str, x: str, title: str, **options: Any) -> None:
    require("matplotlib", "plot").use("Agg")
    picture = picture_path(output)
    fastwrap.plot_results(dirs, x_axis=x, task_name=title, output=picture, **options)
    for path in filter(None, (picture, options["csv_output"])):
        print(f"wrote {path}")


def _parser() -> argparse.ArgumentParser:
    every_example = [f"{name} {examples[0]}" for name, examples in _EXAMPLES.items()]
    parser = _Parser(prog="fastwrap", **_help("Run, time and plot RL envs.", every_example))
    parser.add_argument("--version", action="version", version=f"fastwrap {fastwrap.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, function: Callable[..., None], summary: str) -> Callable[..., Any]:
        examples = [f"{name} {example}" for example in _EXAMPLES[name]]
        command = commands.add_parser(name, help=summary, **_help(summary, examples))
        command.set_defaults(command=function)
        if name in ("run", "bench", "check"):
            _add_env(command)
        if name in ("run", "bench"):
            command.add_argument("--num-envs", type=_at_least(1), default=8, help="default: 8")
        return command.add_argument

    option = add("run", run, "Play random actions through an env's usual pipeline.")
    option(
        "--steps", type=_at_least(1), default=10_000, help="in all envs together; default: 10000"
    )
    option("--seed", type=_at_least(0), help="for the envs and the actions")
    option("--log-dir", metavar="DIR", help="write monitor logs here")
    option("--resume", action="store_true", help="continue the logs that are in --log-dir")
    option(
        "--workers",
        type=_workers,
        default="auto",
        help="a count, 0 for none, or auto to choose by the cost of a step; default: auto",
    )
    option(
        "--batch-size",
        metavar="K",
        type=_at_least(1),
        help="step the first K envs that are ready, through vector.make; default: all together",
    )
    option("--video", metavar="FILE", help="record the run, as .mp4 or .gif")
    option("--preview", metavar="FILE.png", help="draw a raw frame beside what the agent gets")

    option = add("bench", bench, "Time our layouts and the installed peers on an env.")
    option("--rounds", type=_at_least(1), default=9, help="of 0.25 s for each; default: 9")
    option("--json", dest="as_json", action="store_true", help="print JSON for scripts")

    option = add("check", _check, "Test whether an env can share a worker, and be snapshot.")
    option("--steps", type=_at_least(1), default=3000, help="the most to play; default: 3000")
    option("--seed", type=_at_least(0), default=0, help="for the env and the actions; default: 0")

    option = add("plot", _plot, "Draw learning curves from monitor logs.")
    option("dirs", metavar="DIR", nargs="+", help="a run's logs, or a folder of one for each seed")
    option(
        "-o",
        "--output",
        metavar="FILE",
        default="curves.png",
        help=".png, .pdf or .svg; default: curves.png",
    )
    option("--x", choices=["timesteps", "agent_steps", "episodes", "walltime"], default="timesteps")
    option("--y", dest="y_axis", metavar="COLUMN", default="r", help="of the logs; default: r")
    option("--window", type=_at_least(1), default=100, help="episodes to average; default: 100")
    option("--labels", metavar="LABEL", nargs="+", help="one for each DIR; default: their names")
    option("--title", default="", help="above the plot")
    option("--x-max", metavar="X", type=float, help="where the x axis ends, such as 1e6")
    option("--frame-skip", type=_at_least(1), help="frames in a step, if the logs do not say")
    option("--csv", dest="csv_output", metavar="FILE", help="also write the curves' points")

    option = add("exec", prepare, "Run a Python program with SB3 and Gymnasium patched.")
    option("-m", dest="is_module", action="store_true", help="TARGET is a module, as for python -m")
    option(
        "--replay",
        action="store_true",
        help="replace SB3's replay buffers too; a saved buffer then needs fastwrap to load",
    )
    option(
        "--parallel",
        action="store_true",
        help="your word that the envs share nothing, so that those with your own code may move too",
    )
    option(
        "--mpi",
        action="store_true",
        help="under mpiexec or srun: run the program on rank 0, and its envs on every rank",
    )
    option(
        "--no-local-envs",
        dest="local_envs",
        action="store_false",
        help="with --mpi, leave rank 0's machine free of envs",
    )
    option("-q", "--quiet", action="store_true", help="do not say at exit what was replaced")
    option("target", metavar="TARGET", help="a script; whatever follows it is its own arguments")
    return parser


def _add_env(command: argparse.ArgumentParser) -> None:
    """The arguments of ``make`` that say what the env and its pipeline are."""
    command.add_argument("env_id", metavar="ENV_ID", help="an env's id, or module:id")
    group = command.add_argument_group(
        "the env and its pipeline",
        "A VALUE is written as in Python or JSON. An option without one is true.",
    )
    group.add_argument("--env-kwargs", metavar="JSON", type=_env_kwargs, help="the env's arguments")
    group.add_argument("--pipeline", choices=catalog.names(), default="auto", help="default: auto")
    recipes: dict[str, set[str]] = {}
    for vector in (False, True):
        for name, recipe in catalog.available(vector=vector).items():
            for option in catalog.defaults(recipe, vector=vector):
                recipes.setdefault(option, set()).add(name)
    for option, names in sorted(recipes.items()):
        group.add_argument(
            f"--{option.replace('_', '-')}",
            metavar="VALUE",
            type=_value,
            nargs="?",
            const=True,
            default=argparse.SUPPRESS,
            help=f"for {', '.join(sorted(names))}",
        )


def _help(description: str, examples: list[str]) -> dict[str, Any]:
    return {
        "description": description,
        "epilog": "examples:\n" + "\n".join(f"  fastwrap {example}" for example in examples),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }


def _workers(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected auto, or a whole number from 0; got {text!r}")
    return text if text == "auto" else int(text)


def _value(text: str) -> Any:
    """What is neither JSON nor a literal of Python's is a word."""
    for read in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError):
            return read(text)
    return float("inf") if text == "inf" else text


def _env_kwargs(text: str) -> Any:
    if not isinstance(value := _value(text), dict | list):
        raise argparse.ArgumentTypeError(f'expected JSON, such as {{"g": 1.62}}; got {text!r}')
    return value


def _at_least(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < minimum:
            raise argparse.ArgumentTypeError(
                f"expected a whole number from {minimum}; got {text!r}"
            )
        return int(text)

    return parse

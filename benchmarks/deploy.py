"""The time that a saved pipeline's preprocessor takes for one observation."""

from functools import partial

from cameras import Robot

import fastwrap
from fastwrap._pipelines.sources import resolve

from harness import micros, publish, timed

#: The env, the options of ``make``, and how many raw frames make one observation.
WORK = {
    "HalfCheetah, normalised": ("HalfCheetah-v5", {"normalize": True}, 1),
    "Breakout, from two RGB screens": ("BreakoutNoFrameskip-v4", {}, 2),
    "Two cameras and a state vector": (
        Robot,
        {"pipeline": "pixels", "frame_stack": 3, "normalize": True},
        1,
    ),
}


def preprocessing(env, options, frames):
    with fastwrap.make(env, seed=0, **options) as venv:
        venv.reset()
        see = fastwrap.Pipeline.of(venv).preprocessor()
    with resolve(env).make() as source:
        raw = [source.reset(seed=0)[0]] * frames
    see.reset(*raw)
    return partial(see, *raw)


if __name__ == "__main__":
    rates = timed({label: preprocessing(*work) for label, work in WORK.items()})
    publish("deploy", ["Observation", "µs"], [[label, micros(x)] for label, x in rates.items()])

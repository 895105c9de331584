"""Every class and function that has a peer's name has what the installed peer's has."""

import inspect
import typing
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial

import gymnasium as gym
import pytest
from gymnasium import spaces
from stable_baselines3.common import (
    atari_wrappers,
    env_util,
    monitor,
    results_plotter,
    running_mean_std,
    vec_env,
)

import fastwrap

from envs import Counter, Random, image_space, vector_space

#: Why we differ, and the patterns of what differs, as ``differences`` words it.
EXCEPTIONS = {
    "Inheriting would import torch, and SB3 never asks. is_wrapped takes twins as one": [
        "AtariWrapper isinstance",
        "ClipRewardEnv isinstance",
        "CloudpickleWrapper isinstance",
        "EpisodicLifeEnv isinstance",
        "FireResetEnv isinstance",
        "LoadMonitorResultsError isinstance",
        "MaxAndSkipEnv isinstance",
        "NoopResetEnv isinstance",
        "ResultsWriter isinstance",
        "StackedObservations isinstance",
        "StickyActionEnv isinstance",
        "WarpFrame isinstance",
    ],
    "Pipes, queues and processes are the engine's": [
        "SubprocVecEnv lacks work_remotes",
        "SubprocVecEnv cannot assign remotes",
        "*Vec*Env cannot assign processes",
        "AsyncVectorEnv lacks parent_pipes",
        "AsyncVectorEnv lacks error_queue",
    ],
    "Scratch space, caches and helpers of an implementation that we do not share": [
        "Vec* lacks class_attributes",
        "AsyncVectorEnv lacks observations",
        "AtariPreprocessing lacks obs_buffer",
        "FrameStackObservation lacks stacked_obs",
        "ResultsWriter lacks logger",
        "*Observation lacks out",
        "*Observation lacks same_out",
        "*Observation lacks wrapper",
        "ClipReward lacks wrapper",
    ],
    "Only a subclass with its own step_wait needs them, and it has them": [
        "DummyVecEnv lacks actions"
    ],
    "Frames are in the file already": ["VecVideoRecorder cannot assign recorded_frames"],
    "Second place means `ob` in baselines and `training` in SB3": ["VecNormalize() takes *"],
    "It has the name that Gymnasium's base class gives it": [
        "WarpFrame.observation() takes frame *"
    ],
}

FAMILIES = {
    "sb3": (
        fastwrap,
        [vec_env, atari_wrappers, monitor, env_util, running_mean_std, results_plotter],
    ),
    "wrappers": (fastwrap.wrappers, [gym.wrappers]),
    "vector": (fastwrap.vector, [gym.vector, gym.wrappers.vector]),
}


def namesakes():
    for family, (ours, modules) in FAMILIES.items():
        for name in ours.__all__:
            theirs = next((vars(module)[name] for module in modules if name in vars(module)), None)
            if (
                callable(theirs)
                and not typing.get_origin(theirs)
                and theirs is not getattr(ours, name)
            ):
                yield getattr(ours, name), theirs, family


def pictures():
    return Random(image_space())


def pong():
    return gym.make("ale_py:PongNoFrameskip-v4")


def batch(env_fn=Counter):
    return vec_env.DummyVecEnv([env_fn] * 2)


def concrete(cls):
    """A subclass with the abstract methods filled in."""
    methods = dict.fromkeys(cls.__abstractmethods__, lambda *_, **__: [None])
    return type(cls.__name__, (cls,), methods)


def build(family, cls):
    name = cls.__name__
    if name in ("DummyVecEnv", "SyncVectorEnv", "AsyncVectorEnv"):
        return cls([Counter] * 2)
    if family != "sb3":
        inner = pong if name == "AtariPreprocessing" else pictures
        arguments = {"ResizeObservation": [(8, 8)], "FrameStackObservation": [2], "ClipReward": [0]}
        env = inner() if family == "wrappers" else gym.vector.SyncVectorEnv([inner] * 2)
        return cls(env, *arguments.get(name, ()))
    return {
        "CloudpickleWrapper": lambda: cls(1),
        "LoadMonitorResultsError": cls,
        "Monitor": lambda: cls(Counter(), "log"),
        "ResultsWriter": lambda: cls("log"),
        "RunningMeanStd": cls,
        "StackedObservations": lambda: cls(2, 3, vector_space()),
        "StickyActionEnv": lambda: cls(pong(), 0.25),
        "SubprocVecEnv": lambda: cls([Counter] * 2, "fork"),
        "VecEnv": lambda: concrete(cls)(2, vector_space(), vector_space()),
        "VecEnvWrapper": lambda: concrete(cls)(batch()),
        "VecExtractDictObs": lambda: cls(
            batch(partial(Random, spaces.Dict(a=vector_space()))), "a"
        ),
        "VecFrameStack": lambda: cls(batch(), 2),
        "VecMonitor": lambda: cls(batch(), "log"),
        "VecTransposeImage": lambda: cls(batch(pictures)),
        "VecVideoRecorder": lambda: cls(
            batch(partial(Counter, render_mode="rgb_array")), "videos", lambda _: False
        ),
    }.get(name, lambda: cls(batch() if name.startswith("Vec") else pong()))()


def use(instance, stack):
    """Reset and step, as some attributes appear only then."""
    if hasattr(instance, "close"):
        stack.callback(instance.close)
    if hasattr(instance, "step") and type(instance).__name__ not in ("VecEnv", "VecEnvWrapper"):
        instance.reset()
        instance.step([0, 0] if hasattr(instance, "num_envs") else 0)
    return instance


def parameter_differences(ours, theirs):
    """The names of their parameters that we lack, need, or have in another place."""
    try:
        ours, theirs = (inspect.signature(each).parameters for each in (ours, theirs))
    except ValueError:  # A built-in.
        return
    kinds = {parameter.kind for parameter in ours.values()}
    for place, (name, their) in enumerate(theirs.items()):
        our = ours.get(name)
        if their.kind in (their.VAR_POSITIONAL, their.VAR_KEYWORD):
            fits = their.kind in kinds
        elif our is None:
            fits = their.VAR_KEYWORD in kinds
        else:
            is_placed = our.kind is not our.KEYWORD_ONLY and list(ours).index(name) == place
            is_needed = our.default is our.empty and their.default is not their.empty
            fits = (is_placed or their.kind is their.KEYWORD_ONLY) and not is_needed
        if not fits:
            yield name


def can_assign(instance, name):
    try:
        setattr(instance, name, getattr(instance, name))
    except AttributeError:
        return False
    return True


def differences(ours, theirs, family):
    """How two functions, or live instances of two classes, differ."""
    title = theirs.__name__
    for name in parameter_differences(ours, theirs):
        yield f"{title}() takes {name} differently"
    if not inspect.isclass(theirs):
        return
    with ExitStack() as stack:
        our, their = (use(build(family, cls), stack) for cls in (ours, theirs))
        if not isinstance(our, theirs):
            yield f"{title} isinstance"
        for name in dir(their):
            if name.startswith("_") or not hasattr(their, name):
                continue
            if not hasattr(our, name):
                yield f"{title} lacks {name}"
            elif inspect.isfunction(method := getattr(theirs, name, None)):
                for parameter in parameter_differences(getattr(ours, name), method):
                    yield f"{title}.{name}() takes {parameter} differently"
            elif can_assign(their, name) and not can_assign(our, name):
                yield f"{title} cannot assign {name}"


def test_namesakes_differ_only_where_a_reason_is_given():
    found = [line for namesake in namesakes() for line in differences(*namesake)]
    patterns = [pattern for each in EXCEPTIONS.values() for pattern in each]
    assert [line for line in found if not any(fnmatchcase(line, p) for p in patterns)] == []
    assert [p for p in patterns if not any(fnmatchcase(line, p) for line in found)] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_we_have_every_name_that_the_peer_exports(family):
    ours, modules = FAMILIES[family]
    names = [name for module in modules for name in getattr(module, "__all__", ())]
    optional = ("Jax", "ArrayConversion", "NumpyToTorch")  # Reading these imports more packages.
    assert [n for n in names if not n.startswith(optional) and not hasattr(ours, n)] == []

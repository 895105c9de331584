"""The recipes by name, and their options."""

import dataclasses
import inspect
import textwrap
from typing import Any

from fastwrap._pipelines import recipes
from fastwrap._pipelines.options import check_options
from fastwrap._simulators.source import Source
from fastwrap._utils.checks import one_of

_ONLY_FOR_VECTOR = ("autoreset_mode", "batch_size", "ordered")
_NOTES = (
    "``norm_obs_keys`` and ``stack_keys`` list the entries of a Dict to normalise and to stack, by "
    "name or path. ``normalize_last=True`` puts the normaliser outside the stack."
)


def available(*, vector: bool) -> dict[str, type[recipes.Raw]]:
    """The recipes of ``vector.make``, or those of ``make``."""
    classes = (x for x in vars(recipes).values() if isinstance(x, type) and "name" in vars(x))
    found = {x.name: x for x in classes if issubclass(x, recipes.Raw) and vector in x.is_vector}
    return dict(sorted(found.items()))


def names() -> list[str]:
    """What ``pipeline`` may be, in either API."""
    return ["auto", *sorted(available(vector=False) | available(vector=True))]


def defaults(recipe: type[recipes.Raw], *, vector: bool) -> dict[str, Any]:
    """A recipe's options, with their defaults."""
    fields = dataclasses.fields(recipe)
    return {f.name: f.default for f in fields if not (vector and f.name == "channels_first")}


def choose(pipeline: str, usual: str, options: dict[str, Any], *, vector: bool) -> recipes.Raw:
    """The recipe called ``pipeline``, or for "auto" the ``usual`` one, with these options."""
    name = one_of("pipeline", pipeline, *names())
    name = usual if name == "auto" else name
    recipe = available(vector=vector).get(name)
    if recipe is None:
        raise ValueError(f"the {name!r} pipeline makes a vector env; use fastwrap.vector.make")
    known = defaults(recipe, vector=vector)
    unknown = sorted(options.keys() - known.keys())
    if unknown and unknown[0] in _ONLY_FOR_VECTOR:
        raise TypeError(f"{unknown[0]} is for Gymnasium vector envs; use fastwrap.vector.make")
    if unknown:
        raise TypeError(
            f"the {name!r} pipeline has no option {unknown[0]!r}; it has {', '.join(sorted(known))}"
        )
    may_be_none = [option for option, default in known.items() if default is None]
    check_options(options, may_be_none + ["screen_size"] * (recipe is recipes.Pixels))
    return recipe(**options)


def usual(source: Source) -> recipes.Raw:
    """What ``make`` does with ``source`` by default."""
    return available(vector=False)[source.usual_recipe({})]()


def document(function: Any, *, vector: bool) -> None:
    """Add the recipes and their options to the last parameter in ``function``'s docstring."""
    lines = [inspect.getdoc(function) or "", ""]
    for name, recipe in available(vector=vector).items():
        options = (f"{key}={value!r}" for key, value in defaults(recipe, vector=vector).items())
        entry = f'"{name}": {", ".join(options)}'
        lines += textwrap.wrap(entry, 92, initial_indent="    - ", subsequent_indent="      ")
    lines += ["", *textwrap.wrap(_NOTES, 92, initial_indent="    ", subsequent_indent="    ")]
    function.__doc__ = "\n".join(lines)

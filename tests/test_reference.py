"""Every public parameter is in its docstring, every name is on the site, and the examples run."""

import doctest
import importlib
import inspect
import pkgutil
import re

import pytest

import fastwrap

from support import TESTS

MODULES = ["fastwrap"] + [
    f"fastwrap.{each.name}"
    for each in pkgutil.iter_modules(fastwrap.__path__)
    if not each.name.startswith("_")
]


def is_ours(value):
    return callable(value) and (getattr(value, "__module__", None) or "").startswith("fastwrap")


def public_callables(module_name):
    """Classes, functions and methods. A method that overrides another is documented by that."""
    module = importlib.import_module(module_name)
    for name in module.__all__:
        if is_ours(value := getattr(module, name)):
            yield name, value
            for key, method in inspect.getmembers(value, inspect.isroutine):
                definitions = sum(key in vars(base) for base in getattr(value, "__mro__", ()))
                if definitions == 1 and not key.startswith("_") and is_ours(method):
                    yield f"{name}.{key}", method


def documented(value):
    text = inspect.cleandoc(value.__doc__ or "")
    section = re.search(r"(?s)^Parameters\n-+\n(.*?)(\n\n[A-Z][\w ]+\n-+\n|\Z)", text, re.MULTILINE)
    headings = re.findall(r"(?m)^(\S.*?)(?: : .*)?$", section[1] if section else "")
    return {name.strip(" *") for heading in headings for name in heading.split(",")}


def undocumented(value):
    try:
        parameters = inspect.signature(value).parameters
    except ValueError:  # An exception that keeps the built-in constructor.
        return set()
    return parameters.keys() - {"self"} - documented(value)


@pytest.mark.parametrize("module", MODULES)
def test_every_parameter_is_documented(module):
    missing = {name: undocumented(value) for name, value in public_callables(module)}
    assert {name: names for name, names in missing.items() if names} == {}


def test_a_parameter_that_is_only_mentioned_does_not_count():
    def function(first, second, *rest):
        """Uses ``second``.

        Parameters
        ----------
        first, *rest : int
            Goes before second.

        Returns
        -------
        second : int
        """

    assert undocumented(function) == {"second"}


def test_every_module_is_in_the_reference():
    pages = "".join(page.read_text() for page in (TESTS.parent / "docs/reference").glob("api-*.md"))
    assert set(re.findall(r"::: (\S+)", pages)) == set(MODULES)


def test_docstring_examples():
    values = {value for module in MODULES for _, value in public_callables(module)}
    sources = {inspect.getmodule(value) for value in values}
    results = [doctest.testmod(source) for source in sources]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)

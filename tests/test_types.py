"""Type checkers accept the code in the docs, and catch a wrong option of ``make``."""

import dataclasses
import json
import os
import re
import sys
from pathlib import Path

import pytest
from test_docs import PAGES, ROOT, code_of

from fastwrap._pipelines import catalog
from fastwrap._pipelines.recipes import RecipeOptions

from support import run_python

WRONG = """\
import fastwrap.vector
fastwrap.make("CartPole-v1", frame_stak=2)
fastwrap.make("CartPole-v1", frame_stack="2")
fastwrap.vector.make("CartPole-v1", frame_stak=2)
fastwrap.vector.make("CartPole-v1", frame_stack="2")
fastwrap.vector.make("CartPole-v1").state_dikt()
"""


def mypy(files):
    options = ["--check-untyped-defs", "--ignore-missing-imports", "--follow-imports=silent"]
    options += ["--allow-redefinition", "--disable-error-code=var-annotated"]  # As scripts do.
    result = run_python("-m", "mypy", *options, *files, env={**os.environ, "MYPYPATH": ROOT})
    assert not result.stderr
    return re.findall(r"(?m)^(.*?):(\d+): error: (.*)", result.stdout)


def pyright(files):
    settings = {"extraPaths": [str(ROOT)], "reportPossiblyUnboundVariable": False}
    Path("pyrightconfig.json").write_text(json.dumps(settings))
    result = run_python("-m", "pyright", "--outputjson", "--pythonpath", sys.executable, *files)
    return [
        (Path(each["file"]).name, str(each["range"]["start"]["line"] + 1), each["message"])
        for each in json.loads(result.stdout)["generalDiagnostics"]
        if each["severity"] == "error"
    ]


def test_every_option_of_a_recipe_is_typed():
    recipes = (x for vector in (False, True) for x in catalog.available(vector=vector).values())
    fields = {(each.name, each.type) for recipe in recipes for each in dataclasses.fields(recipe)}
    typed = RecipeOptions.__annotations__
    assert {name for name, _ in fields} == typed.keys()
    assert [name for name, kind in fields if kind | typed[name] != typed[name]] == []


@pytest.mark.sweep
@pytest.mark.parametrize("check", [mypy, pyright])
def test_the_docs_pass_and_wrong_options_do_not(check):
    sources = {f"page_{page.stem.replace('-', '_')}.py": code_of(page) for page in PAGES}
    for name, source in {**sources, "wrong.py": WRONG}.items():
        Path(name).write_text(source)
    errors = check([*sources, "wrong.py"])
    assert [": ".join(error) for error in errors if error[0] != "wrong.py"] == []
    assert {int(line) for _, line, _ in errors} == {2, 3, 4, 5, 6}

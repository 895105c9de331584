"""The code in the README, the docs and the examples runs."""

import re

import pytest

from support import TESTS, run_python, run_script

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


@pytest.mark.sweep
@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda x: x.name)
def test_the_code_on_a_page_runs(page):
    assert run_script(code_of(page) + "\nprint('finished')").endswith("finished\n")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("command", "last_line"),
    [
        ("sb3_cartpole.py", "mean return after reloading"),
        ("overlapped_ppo.py", "mean return 4[5-9]"),
        ("sb3_multi_agent.py 2048", r"listener_0: mean return -\d"),
        ("sb3_experiment.py 2048", "wrote curves.png"),
        ("vector_ppo.py", "mean return 4[5-9]"),
        ("torch_ppo.py", "mean return 4[5-9]"),
        ("torch_ppo.py ALE/Pong-v5 64", "^64 steps"),
        ("torch_ppo.py Hopper-v5 2048", r"^2048 steps: mean return \d"),
        ("jax_ppo.py", "mean return 4[5-9]"),
        ("jax_ppo.py ALE/Pong-v5 64", "^64 steps"),
        ("jax_ppo.py Hopper-v5 2048", r"^2048 steps: mean return \d"),
        ("sb3_atari.py BreakoutNoFrameskip-v4 1024", "Saved"),
        ("sb3_dqn.py BreakoutNoFrameskip-v4 400", "400 transitions take 0.[01] MB"),
    ],
)
def test_examples(command, last_line):
    script, *arguments = command.split()
    result = run_python(str(ROOT / "examples" / script), *arguments)
    assert result.returncode == 0, result.stderr
    assert re.search(last_line, result.stdout.splitlines()[-1])


@pytest.mark.sweep
def test_the_example_that_trains_on_pixels(egl):
    result = run_python(str(ROOT / "examples" / "sb3_pixels.py"), "InvertedPendulum-v5", "120")
    assert result.returncode == 0, result.stderr
    assert re.search(r"mean return [\d.]+ over 4 seeds", result.stdout.splitlines()[-1])

"""The import contract in pyproject.toml can fail."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import TESTS


@pytest.mark.parametrize(
    ("line", "verdict"),
    [("from fastwrap import _core", "KEPT"), ("import fastwrap._cli.main", "BROKEN")],
)
def test_an_upward_import_breaks_the_contract(line, verdict):
    shutil.copy(TESTS.parent / "pyproject.toml", ".")
    shutil.copytree(TESTS.parent / "fastwrap", "fastwrap")
    Path("fastwrap/_engine/probe.py").write_text(line)
    command = [os.path.join(os.path.dirname(sys.executable), "lint-imports"), "--no-cache"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert f"Imports run one way {verdict}" in result.stdout
    assert result.returncode == (verdict == "BROKEN")

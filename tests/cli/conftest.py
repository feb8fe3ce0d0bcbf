import subprocess
import sys

import pytest


@pytest.fixture
def jaxphylo(tmp_path):
    """Run the command in an empty folder."""

    def run(*arguments):
        command = [sys.executable, "-m", "jaxphylo", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)

    return run

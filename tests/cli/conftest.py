import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from jaxphylo.cli import main, memory


@pytest.fixture
def jaxphylo(tmp_path, monkeypatch, capfd):
    """Run the command in an empty folder, within this process, which has JAX and its programs loaded."""
    monkeypatch.chdir(tmp_path)
    # The command's settings of the collector and of malloc would outlast it.
    monkeypatch.setattr(main, "gc", Mock())
    monkeypatch.setattr(memory, "ctypes", Mock())
    monkeypatch.setattr(main, "os", Mock(_exit=sys.exit, devnull=os.devnull))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jaxphylo", *map(str, arguments)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as end:
            main.main()
        return subprocess.CompletedProcess(sys.argv, end.value.code, *capfd.readouterr())

    return run


@pytest.fixture
def jaxphylo_process(tmp_path):
    """Run the command in that folder, as a process of its own."""

    def run(*arguments):
        command = [sys.executable, "-m", "jaxphylo", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=False)

    return run

"""A Ctrl-C exits with 130 and no traceback, however early it comes."""

import subprocess
import sys

import pytest

# The signal comes as a module is imported. Some libraries turn it into an error of their own.
PROGRAM = """
import os, signal, sys
class Interrupter:
    def find_spec(self, name, *_):
        if name == sys.argv[2]:
            sys.meta_path.remove(self)
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise ImportError(name) if name == "yaml" else KeyboardInterrupt
sys.meta_path.insert(0, Interrupter())
from orchestrator.__main__ import main
main()
"""


@pytest.mark.parametrize("module", ["click", "pydantic", "yaml"])
def test_during_imports(module, tmp_path):
    command = [sys.executable, "-c", PROGRAM, "up", module]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr.strip()) == (130, "")

"""Runs Python, a module of the tests or the command line in a new process."""

import os
import subprocess
import sys

from tests.support.services import ROOT


def run(code_folder, *arguments, cwd, lines=""):
    """Run Python with the package that is in `code_folder`."""
    env = os.environ | {"PYTHONPATH": str(code_folder)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, input=lines, cwd=cwd, env=env, capture_output=True, text=True)


def run_cli(folder, *arguments, input="", env=None):
    """Run `autograms-ctx` in `folder`. It may fail, but not with a traceback."""
    options = {"capture_output": True, "cwd": folder, "timeout": 120, "encoding": "utf-8"}
    command = [sys.executable, "-m", "autograms_ctx", *arguments]
    done = subprocess.run(command, input=input, env=env, **options)
    assert "Traceback" not in done.stderr
    return done


def run_module(module, *arguments, status=0):
    """Run `python -m module`, check its exit status, and return what it prints."""
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.returncode == status, done.stderr
    return done.stdout.strip()

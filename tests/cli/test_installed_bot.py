"""`check` follows a bot that is installed as a package."""

import os
import re
import subprocess
import sys
import sysconfig
import venv

from tests.support.programs import HEADER
from tests.support.services import ROOT


def check(target, cwd, python=sys.executable, **options):
    command = [python, "-m", "autograms_ctx", "check", target]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, **options)


def test_a_bot_that_is_installed_among_the_libraries(tmp_path):
    venv.create(env := tmp_path / "env")
    (package := next(env.glob("lib/*/site-packages")) / "shop").mkdir()
    (package / "steps.py").write_text(HEADER + "async def ask():\n await reply('?')\n")
    bot = "from . import steps\n@autograms_function()\nasync def chatbot():\n await steps.ask()\n"
    (package / "__init__.py").write_text(HEADER + bot)
    path = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    done = check("shop", tmp_path, env / "bin/python", env=os.environ | {"PYTHONPATH": path})
    assert re.search(r"steps.py:3 in ask: cannot pause: .*not decorated", done.stdout)
    assert done.returncode == 1

import os
import sys

import pytest

from tests.support.services import need


@pytest.fixture(params=["this Python", "other Pythons"])
def pythons(request):
    if request.param == "this Python":
        return [sys.executable]
    others = os.environ.get("AUTOGRAMS_TEST_PYTHONS", "").split()
    need("pythons", others, "list other interpreters in AUTOGRAMS_TEST_PYTHONS")
    return [sys.executable, *others]

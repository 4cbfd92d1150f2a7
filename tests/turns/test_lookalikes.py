"""What only looks like a store, or like a saved memory, is refused with the way forward."""

import base64
import pickle
from types import SimpleNamespace

import pytest

from autograms_ctx import Autogram, FormatError, MemoryObject

# The outline of what AutoGRAMS 0.5.3 pickles.
PICKLE = pickle.dumps({"stack": [], "turn_stack": [], "cached_user_reply": None, "model_turns": []})
SAVES = {
    "file": PICKLE,
    "string": base64.b64encode(PICKLE).decode(),
    "string as bytes": base64.b64encode(PICKLE) + b"\n",
}


@pytest.mark.parametrize("form", SAVES)
def test_a_save_of_autograms_is_recognised(form):
    with pytest.raises(FormatError, match=r"AutoGRAMS saved.*from_messages"):
        MemoryObject.from_json(SAVES[form])


@pytest.mark.parametrize("text", ["gA", "gAé", pickle.dumps({})])
def test_other_data_is_not_taken_for_one(text):
    with pytest.raises(FormatError, match="damaged"):
        MemoryObject.from_json(text)


def test_a_connection_pool_is_not_a_store():
    pool = SimpleNamespace(acquire=print, release=print, dsn="secret")  # As asyncpg's has.
    with pytest.raises(TypeError, match=r"must be a Store.*PostgresStore") as caught:
        Autogram(lambda: None, store=pool)
    assert "secret" not in str(caught.value)

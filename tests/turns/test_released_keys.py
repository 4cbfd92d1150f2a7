"""A key that release 0.2 made from values is still the same, though they are stored otherwise."""

import dataclasses
import enum
import sys

import pydantic
import pytest

from autograms_ctx import Autogram, MemoryObject, get_turn, storable

pytestmark = pytest.mark.asyncio

# A key includes the module of a value's class, so the classes keep the name that they had when the
# keys below were made.
MODULE = "tests.safety.test_released_keys"


class Rights(enum.IntFlag):
    READ = 1
    WRITE = 2
    SHARE = 4
    EDIT = 3


@storable
class Plain:
    def __init__(self):
        self.amount = 5


@dataclasses.dataclass
class Noted:
    amount: int

    def __post_init__(self):
        self.double = self.amount * 2


class Settings(pydantic.BaseModel):
    key: pydantic.SecretStr


@pytest.fixture(autouse=True)
def original_module_name(monkeypatch):
    monkeypatch.setitem(sys.modules, MODULE, sys.modules[__name__])
    for cls in Rights, Plain, Noted, Settings:
        monkeypatch.setattr(cls, "__module__", MODULE)


EMPTY = (
    '{"format":"autograms_ctx","version":2,"check":3870188590,"id":"e62e38a5436d451bd9ce7e18","'
    'state":{"entries":0,"tracks":0,"turn":0,"start":"","prompt":"+"},"values":null,"entries":['
    "]}"
)


@pytest.mark.parametrize(
    ("value", "key"),
    [
        (Rights.READ, "c4e5154960a66f9d156f6277ad658621"),
        (Rights.READ | Rights.SHARE, "532079e1b4f519745d605c86828b97fe"),
        (Rights.EDIT, "0cecec6fd4d474782be27f3293aba7a4"),
        (Rights(8), "1dfa34aeb77bbccb2fd153e21a625af8"),
        (Plain(), "37c012164ac1a6f5414c52f2b1d0afdd"),
        (Noted(5), "af05ecbfc305b00650bab467d8146641"),
        (pydantic.SecretStr("a"), "3e3b632cdd4ec8adfaad4d0895809be9"),
        (Settings(key="a"), "c11d17488204cf8bca6ac5972f75d4be"),
    ],
)
async def test_a_key_is_what_it_was(value, key):
    async def main():
        return get_turn().key_for(value)

    assert (await Autogram(main).apply("hi", MemoryObject.from_json(EMPTY))).func_return == key

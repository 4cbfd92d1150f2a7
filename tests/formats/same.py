"""A comparison that is stricter than `==`: it minds types, order and the parts of exceptions."""

import dataclasses

from autograms_ctx import user_globals
from tests.formats.v2.sample import EFFECTS

_CHAIN = ("args", "__cause__", "__context__", "__suppress_context__")


def assert_same(found, wanted, where="the value"):
    assert type(found) is type(wanted), where
    if wanted is user_globals:
        assert found is wanted, where
    elif isinstance(wanted, BaseException):
        _same_attributes(found, wanted, [*_CHAIN, *vars(wanted)], where)
    elif dataclasses.is_dataclass(type(wanted)):
        _same_attributes(found, wanted, [field.name for field in dataclasses.fields(wanted)], where)
    elif type(wanted) is dict:
        assert list(found) == list(wanted), where
        for key, item in wanted.items():
            assert_same(found[key], item, f"{where}[{key!r}]")
    elif isinstance(wanted, list | tuple):
        assert len(found) == len(wanted), where
        for index, item in enumerate(wanted):
            assert_same(found[index], item, f"{where}[{index}]")
    elif callable(wanted):
        assert found == wanted, where
    else:
        assert repr(found) == repr(wanted), where
        assert isinstance(wanted, float) or found == wanted, where


def _same_attributes(found, wanted, names, where):
    for name in names:
        assert_same(getattr(found, name), getattr(wanted, name), f"{where}.{name}")


async def goes_on_to_its_end(chat):
    """Each step checks its own reply. Gives the keys of the first turn."""
    result, keys = await chat.go_on()
    assert result.finished
    assert_same(result.func_return, chat.sample.returns)
    assert_same(EFFECTS, chat.sample.effects)
    return keys

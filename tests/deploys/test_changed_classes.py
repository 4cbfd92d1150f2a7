"""After a deploy has changed its class, a stored value keeps its meaning or does not load."""

import re
import sys
import types

import pytest

from autograms_ctx import Autogram, MemoryObject, ResumeError, storable
from tests.deploys.deploying import pasted
from tests.support.programs import root

pytestmark = pytest.mark.asyncio

IMPORTS = "import enum, functools, typing, pydantic\n"
CLASSES = {
    "dataclass": "@dataclasses.dataclass\nclass Guest:\n name: str = ''\n allergy: str = 'none'",
    "slots": "@dataclasses.dataclass(slots=True)\nclass Guest:\n allergy: str = 'none'",
    "frozen": "@dataclasses.dataclass(frozen=True)\nclass Guest:\n allergy: str = 'none'",
    "exception": "@dataclasses.dataclass\nclass Guest(Exception):\n allergy: str = 'none'",
    "named tuple": "class Guest(typing.NamedTuple):\n allergy: str = 'none'",
    "model": "class Guest(pydantic.BaseModel):\n allergy: str = 'none'",
    "pydantic dataclass": "@pydantic.dataclasses.dataclass\nclass Guest:\n allergy: str = 'none'",
}
OTHER_CLASSES = {
    "registered": (
        "@storable\nclass Guest:\n allergy = 'none'\n"
        " def __init__(self, allergy): self.allergy = allergy"
    ),
    "private": (
        "class Guest(pydantic.BaseModel):\n _allergy: str = 'none'\n"
        " def __init__(self, allergy): super().__init__(); self._allergy = allergy\n"
        " allergy = property(lambda self: self._allergy)\n"
        " model_config = {'ignored_types': (property,)}"
    ),
}
ALL_CLASSES = CLASSES | OTHER_CLASSES
IN_A_LOCAL = root("guest = Guest(allergy='peanuts')\nawait reply('?')\nawait reply(guest.allergy)")
PROGRAMS = {
    "local": IN_A_LOCAL,
    "user_globals": root(
        "user_globals['guest'] = Guest(allergy='peanuts')\nawait reply('?')\n"
        "await reply(user_globals['guest'].allergy)"
    ),
    "user_globals of an ended program": root(
        "if 'guest' in user_globals:\n await reply(user_globals['guest'].allergy)\n"
        "user_globals['guest'] = Guest(allergy='peanuts')\nawait say('Noted.')"
    ),
}


async def pause(site, *parts):
    await site.deploy("\n".join([IMPORTS, *parts])).say("hi")


def edit(site, old, new):
    assert old in site.source
    return site.deploy(site.source.replace(old, new))


def decorate(site, decorator):
    return site.deploy(re.sub(r"(@.*\n)?class Guest", rf"{decorator}\n\g<0>", site.source))


@pytest.mark.parametrize("kind", ALL_CLASSES)
@pytest.mark.parametrize("place", PROGRAMS)
async def test_a_renamed_field_with_a_default_is_refused_until_the_class_says_so(site, kind, place):
    await pause(site, ALL_CLASSES[kind], PROGRAMS[place])
    error = await edit(site, "allergy", "avoids").refusal()
    decorate(site, re.search(r"@storable\(.*?\)", error.cause)[0])
    assert (await site.bot.check_stored(), await site.say("go")) == ([], "peanuts")


@pytest.mark.parametrize("kind", [kind for kind in CLASSES if kind != "exception"])
async def test_the_shown_migration_mends_a_renamed_field(site, kind):
    await pause(site, CLASSES[kind], IN_A_LOCAL)
    error = await edit(site, "allergy", "avoids").refusal()
    assert await site.deploy(pasted(site.source, error.migration)).say("go") == "peanuts"


@pytest.mark.parametrize("kind", OTHER_CLASSES)
async def test_no_migration_is_shown_that_would_drop_a_value(site, kind):
    await pause(site, OTHER_CLASSES[kind], IN_A_LOCAL)
    assert "lambda old: FILL_IN" in (await edit(site, "allergy", "avoids").refusal()).migration


@pytest.mark.parametrize("kind", CLASSES)
async def test_a_lost_field_can_be_declared_to_have_no_successor(site, kind):
    await pause(site, CLASSES[kind], IN_A_LOCAL)
    decorate(edit(site, "allergy", "drink"), "@storable(renamed={'allergy': None})")
    assert await site.say("go") == "none"


@pytest.mark.parametrize("kind", CLASSES)
async def test_a_new_field_alone_takes_its_default(site, kind):
    await pause(site, CLASSES[kind], IN_A_LOCAL)
    assert await edit(site, "= 'none'", "= 'none'\n age: int = 0").say("go") == "peanuts"


@pytest.mark.parametrize("kind", ["dataclass", "model"])
async def test_an_attribute_that_never_was_a_field_is_not_a_lost_one(site, kind):
    cached = " @functools.cached_property\n def loud(self): return self.allergy.upper()"
    program = IN_A_LOCAL.replace("await reply('?')", "await reply(guest.loud)")
    await pause(site, CLASSES[kind], cached, program)
    assert await edit(site, "= 'none'", "= 'none'\n age: int = 0").say("go") == "peanuts"


async def test_an_extra_that_becomes_a_field_keeps_its_value(site):
    await pause(site, "class Guest(pydantic.BaseModel, extra='allow'):\n pass", IN_A_LOCAL)
    assert await edit(site, " pass", " allergy: str = 'none'").say("go") == "peanuts"


async def test_a_renamed_field_of_a_model_still_counts_as_set(site):
    program = IN_A_LOCAL.replace("guest.allergy", "guest.model_dump_json(exclude_unset=True)")
    await pause(site, CLASSES["model"], program)
    decorate(edit(site, "allergy", "avoids"), "@storable(renamed={'allergy': 'avoids'})")
    assert await site.say("go") == '{"avoids":"peanuts"}'


async def test_a_field_is_renamed_inside_a_cycle(site):
    program = IN_A_LOCAL.replace("await reply('?')", "guest.name = [guest]\n await reply('?')")
    await pause(site, CLASSES["dataclass"], program)
    decorate(edit(site, "allergy", "avoids"), "@storable(renamed={'allergy': 'avoids'})")
    assert await site.say("go") == "peanuts"


async def test_the_check_finds_a_renamed_field_in_a_kept_event(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "guests", guests := types.ModuleType("guests"))
    exec(source := "import dataclasses\n" + CLASSES["dataclass"], vars(guests))
    await pause(site, root("await reply('?')\nawait wait_for_event('booked')"))
    await site.bot.send_event("a", "booked", guests.Guest(allergy="peanuts"), keep=True)
    exec(source.replace("allergy", "avoids"), vars(guests))
    (error,) = await site.bot.check_stored()
    assert "it has lost 'allergy', and has the new field 'avoids'" in error.cause


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"renamed": ["old"]}, TypeError, "must be a dict"),
        ({"renamed": {"old": "typo"}}, ValueError, "has no field 'typo'"),
        ({"renamed": {"new": None}}, ValueError, "still has the field 'new'"),
        ({"renamed": {}, "dump": vars, "load": dict}, TypeError, "Let load read old data"),
    ],
)
async def test_renames_that_cannot_be_meant(options, error, words):
    with pytest.raises(error, match=words):
        storable(type("Guest", (), {"new": 0}), **options)


def with_flags(value, base="Flag"):
    members = (
        " READ = enum.auto()\n WRITE = enum.auto()\n SHARE = enum.auto()\n EDIT = READ | WRITE"
    )
    shown = "' '.join(sorted(flag.name for flag in rights))"
    program = root(f"rights = {value}\nawait reply('?')\nawait reply('Has ' + {shown})")
    return f"class Rights(enum.{base}):\n{members}", program


@pytest.mark.parametrize("base", ["Flag", "IntFlag"])
@pytest.mark.parametrize(
    ("value", "names"),
    [
        ("Rights.READ | Rights.SHARE", "READ SHARE"),
        ("~Rights.READ", "SHARE WRITE"),
        ("Rights(0)", ""),
    ],
)
async def test_flags_keep_their_names_when_a_first_member_is_added(site, base, value, names):
    await pause(site, *with_flags(value, base))
    assert await edit(site, " READ =", " ADMIN = enum.auto()\n READ =").say("go") == f"Has {names}"


async def test_flags_do_not_grow_with_the_name_of_their_combination(site):
    await pause(site, *with_flags("Rights.READ | Rights.WRITE"))
    assert (
        await edit(site, "= READ | WRITE", "= READ | WRITE | SHARE").say("go") == "Has READ WRITE"
    )


async def test_a_bit_with_no_name_does_not_take_one(site):
    await pause(site, *with_flags("Rights.READ | 8", "IntFlag"))
    assert await site.bot.check_stored() == []
    error = await edit(site, " EDIT =", " ADMIN = enum.auto()\n EDIT =").refusal()
    assert "had no name, and would now mean ADMIN" in error.cause


async def test_the_shown_migration_mends_a_renamed_flag(site):
    await pause(site, *with_flags("Rights.READ | Rights.SHARE"))
    migration = (await edit(site, "SHARE", "SEND").refusal()).migration
    site.deploy(pasted(site.source, migration.replace("'SHARE': FILL_IN", "'SHARE': Rights.SEND")))
    assert await site.say("go") == "Has READ SEND"


async def test_the_shown_migration_mends_a_renamed_class_of_flags(site):
    await pause(site, *with_flags("Rights.READ | Rights.SHARE"))
    error = await edit(site, "Rights", "Access").refusal()
    assert await site.deploy(pasted(site.source, error.migration)).say("go") == "Has READ SHARE"


async def test_the_shown_migration_names_every_lost_member(site):
    program = root("sizes = list(Size)\nawait reply('?')\nreturn sizes")
    await pause(site, "class Size(enum.Enum):\n OLD_S = 1\n OLD_L = 2", program)
    migration = (await edit(site, "OLD_", "").refusal()).migration
    assert "{'OLD_S': FILL_IN, 'OLD_L': FILL_IN}[old]" in migration


FORMAT_2 = (
    '{"format":"autograms_ctx","version":2,"check":3308904692,"id":"d84bf177fbbb48b1015781f1","'
    'state":{"entries":0,"tracks":0,"turn":0,"start":"","prompt":"+"},"values":{"root_module":"'
    '","stack":[],"kept":0,"shared":[0],"nodes":[["dict","guest",[1],"rights",[2]],["instance",'
    '[4],"name","","allergy","peanuts"],["enum",[3],5],["name","guests:Rights","guests",".Right'
    's"],["name","guests:Guest","guests",".Guest"]]},"entries":[]}'
)


@pytest.fixture
def stored(monkeypatch):
    """Runs source as the module whose classes `FORMAT_2` has instances of."""
    monkeypatch.setitem(sys.modules, "guests", guests := types.ModuleType("guests"))
    source = f"import dataclasses, enum\n{CLASSES['dataclass']}\n{with_flags('0')[0]}"
    return lambda old="", new="": exec(source.replace(old, new), vars(guests)) or guests


async def test_flags_that_format_2_stored_by_number_load(stored):
    rights = stored().Rights
    assert MemoryObject.from_json(FORMAT_2).user_globals["rights"] == rights.READ | rights.SHARE


async def test_a_renamed_field_is_noticed_in_what_format_2_stored(stored, site):
    stored("allergy", "avoids")
    bot = Autogram(site.deploy(root("await reply('?')")).module["main"])
    with pytest.raises(ResumeError, match="has lost 'allergy'"):
        await bot.reply("hi", MemoryObject.from_json(FORMAT_2))

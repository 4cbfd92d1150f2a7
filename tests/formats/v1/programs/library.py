"""The library's own values, classes and functions, which version 1 stores by private path.

Nothing is imported from the library by name, as it could then be stored as a global of this module.
"""

import autograms_ctx as lib
from autograms_ctx import functional, models, stores, testing

from ..sample import seen, story

ERRORS = """AutogramsError ConflictError FormatError LimitError MissingExtraError ModelError
    NoMemoryError PauseError ResumeError StaleTurnError StoreError TurnError UnstorableError"""
PUBLIC = {
    lib: f"""{ERRORS} Autogram AutogramResult Limits MemoryObject Pending Scope Stream Turn
        TurnHistory Usage append_system_prompt autograms_function checkpoint
        extract_full_conv_history extract_last_user_reply generate_fixed_dict generate_list
        generate_object get_memory get_system_prompt get_turn get_turn_history log_chat_turn
        log_thought_turn multiple_choice reply reply_instruction say say_instruction
        set_system_prompt silent_thought storable thought use_memory user_globals yes_or_no""",
    models: "AnthropicModel LocalModel Model ModelRequest ModelResponse OpenAIModel Usage",
    stores: "InMemoryStore PostgresStore Record RedisStore SQLiteStore Store Version",
    testing: """Finding FunctionModel ScriptedModel Simulation StoreConformance Transcript play
        simulate""",
}


def instances():
    request = models.ModelRequest(
        [{"role": "user", "content": "hi"}], "Pick.", ["a", "b"], {"type": "object"}, "id", 0.5, 9
    )
    finding = testing.Finding("crash", "bot.py:3", KeyError("k"), 7, [("user", "hi")], 2)
    return [
        lib.Usage(3, 4),
        lib.Pending("Size?", ["S", "L"]),
        lib.Scope("main", "normal", "Be brief.", 12),
        lib.TurnHistory(["hi", "tea"], ["Drink?"], "Be brief."),
        lib.Limits(message_chars=1, state_bytes=2, depth=3, waiting=4, turn_seconds=5.5),
        lib.AutogramResult("a\n\nb", ["a", "b"], {"k": 1}, 5, True, False, None),
        models.ModelResponse("text", lib.Usage(5, 6), True),
        request,
        stores.Version("epoch", 2),
        stores.Record(stores.Version("epoch", 1), "state", ["turn"]),
        finding,
        testing.Simulation(10, 20, [finding], ["bot.py:9 Why?"]),
        testing.Transcript("id", ["Drink?"], [request], None),
        lib.LimitError("Too deep.", "depth"),
        lib.ModelError("Cut off.", "cut_off", "Once upon"),
        *(getattr(lib, name)(f"A {name}.") for name in ERRORS.split()),
    ]


def public():
    named = [getattr(module, name) for module, names in PUBLIC.items() for name in names.split()]
    return [*named, *PUBLIC, functional]


@story(("Instances?", "ok"), returns=(instances(), instances()))
@lib.autograms_function()
async def values():
    local, lib.user_globals["kept"] = instances(), instances()
    seen(await lib.reply("Instances?", data=instances()))
    return local, lib.user_globals["kept"]


@story(("Names?", "ok"), returns=(public(), public()))
@lib.autograms_function()
async def code():
    local, lib.user_globals["kept"] = public(), public()
    seen(await lib.reply("Names?", data=public()))
    return local, lib.user_globals["kept"]


@story(
    ("Given?", "ok"),
    returns=(12, [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "hi"}]),
)
@lib.autograms_function()
async def given():
    """Values that the library itself has made."""
    lib.set_system_prompt("Be brief.")
    await lib.silent_thought("Think.")
    usage, history = lib.get_memory().usage, lib.get_turn_history()
    seen(await lib.reply("Given?"))
    return usage.total_tokens, history.messages()


@story(("Name?", "Ada"), ("Town?", "Bath"), returns=("Ada", "Bath"))
@lib.autograms_function()
async def proxy():
    mine = lib.user_globals
    mine["name"] = seen(await lib.reply("Name?"))
    lib.user_globals.setdefault("town", seen(await lib.reply("Town?")))
    return lib.user_globals["name"], mine["town"]

"""Every kind of hidden local: what Python has computed, and not yet used, at an await."""

import types

from autograms_ctx import autograms_function, reply

from ..sample import seen, story

SHELF = {"tea": {"count": 5, "notes": []}, "till": types.SimpleNamespace(cents=100)}


def collect(*arguments, **keywords):
    return arguments, keywords


@story(
    *(("a0?", "1"), ("a1?", "2"), ("b0?", "3"), ("b1?", "4"), ("More?", "no")),
    returns=["a0=1", "a1=2", "b0=3", "b1=4", "no"],
    at=(1, 3, 5),
)
@autograms_function()
async def for_cursors():
    got = []
    for letter in "ab":
        for number in range(2):
            got.append(f"{letter}{number}=" + seen(await reply(f"{letter}{number}?")))
    else:
        got.append(seen(await reply("More?")))
    return got


@story(("Go on?", "no"), returns=(("inner",), ("outer",)))
@autograms_function()
async def handled_exceptions():
    try:
        try:
            raise KeyError("outer")
        except KeyError:
            try:
                raise ValueError("inner")
            except ValueError:
                seen(await reply("Go on?"))
                raise
    except ValueError as error:
        return error.args, error.__context__.args


@story(("Is it 1?", "no"), ("Is it 2?", "no"), ("What then?", "3"), returns=([1, 2], "3"))
@autograms_function()
async def match_guards():
    match list(range(1, 3)):
        case [first, _] if seen(await reply(f"Is it {first}?")) == "yes":
            return first
        case [_, second] if seen(await reply(f"Is it {second}?")) == "yes":
            return second
        case other:
            return other, seen(await reply("What then?"))


@story(
    *(("More?", "yes"), ("What?", "tea"), ("More?", "no"), ("Pay?", "card")),
    returns=["tea", "card"],
)
@autograms_function()
async def while_else():
    got = []
    while len(got) < 3 and seen(await reply("More?")) == "yes":
        got.append(seen(await reply("What?")))
        if got[-1] == "nothing":
            break
    else:
        got.append(seen(await reply("Pay?")))
    return got


story(("More?", "yes"), ("What?", "nothing"), returns=["nothing"], name="hidden-while_break")(
    while_else
)


@story(("Add?", "2"), returns=12)
@autograms_function()
async def augmented_name():
    total = 10
    total += int(seen(await reply("Add?")))
    return total


@story(("Add?", "2"), returns=7)
@autograms_function()
async def augmented_shared_item():
    name = "tea"
    SHELF[name]["count"] += int(seen(await reply("Add?")))
    count, SHELF["tea"]["count"] = SHELF["tea"]["count"], 5
    return count


@story(("Add?", "20"), returns=120)
@autograms_function()
async def augmented_shared_attribute():
    SHELF["till"].cents += int(seen(await reply("Add?")))
    cents, SHELF["till"].cents = SHELF["till"].cents, 100
    return cents


@story(("Note?", "green"), returns=["green"])
@autograms_function()
async def shared_receiver():
    SHELF["tea"]["notes"].append(seen(await reply("Note?")))
    return [SHELF["tea"]["notes"].pop()]


@story(("Value?", "v"), returns={"a": 1, "k": [2], "K": "v", "z": 0})
@autograms_function()
async def dict_operands():
    key, base = "k", {"a": 1}
    return {**base, key: [2], key.upper(): seen(await reply("Value?")), "z": 0}


@story(("Value?", "v"), returns=((3, 1, 2), {"named": 2, "k": 0, "last": "v"}))
@autograms_function()
async def call_operands():
    items, more = [1, 2], {"k": 0}
    return collect(sum(items), *items, named=len(items), **more, last=seen(await reply("Value?")))


@story(("Name?", "Ada"), ("Width?", "4"), returns="'tea' 03 Ada tea .")
@autograms_function()
async def fstring_operands():
    item, n = "tea", 3
    return f"{item!r} {n:02} {seen(await reply('Name?'))} {item:{seen(await reply('Width?'))}}."


@story(("End?", "3"), returns=[9, "b", "c"])
@autograms_function()
async def other_operands():
    letters, start = list("abcd"), 1
    return [start + 8] + letters[start : int(seen(await reply("End?")))]  # noqa: RUF005


@story(("Middle?", "5"), ("Top?", "4"), returns=(False,))
@autograms_function()
async def chained_comparison():
    low = 1
    return (low < int(seen(await reply("Middle?"))) < int(seen(await reply("Top?"))),)


@story(("One?", " "), ("Two?", "b"), ("Three?", "c"), returns=(0, "c"))
@autograms_function()
async def and_or():
    zero = 0
    return (
        zero * 2,
        seen(await reply("One?")).strip()
        or (seen(await reply("Two?")) and seen(await reply("Three?"))),
    )


@story(("Sure?", "no"), ("Why?", "because"), returns=("because",))
@autograms_function()
async def assertion():
    try:
        assert seen(await reply("Sure?")) == "yes", seen(await reply("Why?"))
    except AssertionError as error:
        return error.args


@story(("Same?", "a"), ("Same?", "b"), ("Same?", "c"), returns=("a", "b", "c"))
@autograms_function()
async def twins():
    return seen(await reply("Same?")), seen(await reply("Same?")), seen(await reply("Same?"))

"""Awaits whose numbers follow the order of evaluation, where that is not the order of the text."""

from autograms_ctx import autograms_function, reply

from ..sample import seen, story


@autograms_function()
async def confirm(word):
    return word, seen(await reply(f"Really {word}?"))


@story(("Value?", "v"), ("Key?", "k"), returns={"k": "v"})
@autograms_function()
async def value_before_key():
    found = {}
    found[seen(await reply("Key?"))] = seen(await reply("Value?"))
    return found


@story(("Word?", "tea"), ("Really tea?", "yes"), returns=["tea", "yes"])
@autograms_function()
async def inner_before_outer():
    return list(await confirm(seen(await reply("Word?"))))


@story(("Which?", "left"), ("Left?", "l"), returns=["l"])
@autograms_function()
async def condition_before_branch():
    return [
        seen(await reply("Left?")) if seen(await reply("Which?")) == "left" else await reply("No?")
    ]


@story(("K1?", "a"), ("V1?", "b"), ("K2?", "c"), ("V2?", "d"), returns={"a": "b", "c": "d"})
@autograms_function()
async def dict_in_pairs():
    return {
        seen(await reply("K1?")): seen(await reply("V1?")),
        seen(await reply("K2?")): seen(await reply("V2?")),
    }


@story(("Items?", "ab"), ("Name?", "n"), returns=(("a", "b"), {"name": "n"}))
@autograms_function()
async def star_before_keyword():
    return collect(name=seen(await reply("Name?")), *seen(await reply("Items?")))  # noqa: B026


def collect(*arguments, **keywords):
    return arguments, keywords


@story(
    ("Number?", "x"),
    ("Sorry?", "y"),
    ("Number?", "2"),
    ("Sure?", "z"),
    returns=[("except", "y"), ("else", 2, "z")],
    at=(2, 4),
)
@autograms_function()
async def except_before_else():
    got = []
    for _ in range(2):
        try:
            number = int(await reply("Number?"))
        except ValueError:
            got.append(("except", seen(await reply("Sorry?"))))
        else:
            got.append(("else", number, seen(await reply("Sure?"))))
    return got

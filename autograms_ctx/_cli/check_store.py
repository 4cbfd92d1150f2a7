"""`autograms-ctx check --store`"""

import asyncio
import textwrap
from collections import defaultdict
from contextlib import aclosing

from .._bot import Autogram
from .._errors import ResumeError
from .loading import load_store
from .progress import show_progress
from .terminal import one_line, safe

_IDS_SHOWN, _CAUSES_SHOWN = 3, 100


def check_store(bot: Autogram, location: str) -> bool:
    """Print what would not resume, the commonest cause first. Returns whether there is any."""
    total = 0

    def progress(done: int, of: int) -> None:
        nonlocal total
        total = of
        show_progress("checked", done, of)

    async def run() -> list[ResumeError]:
        async with aclosing(load_store(location, must_exist=True)) as store:
            return await bot.replace(store=store).check_stored(on_progress=progress)

    groups = defaultdict(list)
    for error in (errors := asyncio.run(run())):
        groups[error.function, error.line, error.cause].append(error)
    for group in sorted(groups.values(), key=len, reverse=True)[:_CAUSES_SHOWN]:
        _print_group(group)
    if len(groups) > _CAUSES_SHOWN:
        print(f"and {len(groups) - _CAUSES_SHOWN} more causes")
    print(f"{total} stored conversations, {len(errors)} would not resume")
    return bool(errors)


def _print_group(group: list[ResumeError]) -> None:
    first = group[0]
    where = f" paused in {first.function} at line {first.line}" if first.function else ""
    print(one_line(f"{len(group)} conversation{'s' * (len(group) > 1)}{where}: {first.cause}"))
    ids = ", ".join(repr(error.conversation_id) for error in group[:_IDS_SHOWN])
    print(one_line(f"    {ids}{', ...' * (len(group) > _IDS_SHOWN)}"))
    if first.migration:
        print(f"\n{textwrap.indent(safe(first.migration), '    ')}\n")

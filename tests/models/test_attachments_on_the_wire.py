"""Each provider gets the images and PDFs that it takes, and a note for the others."""

import struct

import pytest

from autograms_ctx import Attachment
from autograms_ctx.models import AssistantItem, UserItem
from tests.models.typed_requests import PARIS, QUESTION, TOKYO, generate, png, ran, request
from tests.support.providers.hosted import on, on_asyncio
from tests.support.providers.strict import Strict

pytestmark = on_asyncio
URL = "https://example.com/credit-card"
PDF = "application/pdf"


def jpeg(side):
    frame = b"\xff\xc0" + struct.pack(">HBHH", 17, 8, side, 1)
    return Attachment("image/jpeg", b"\xff\xd8\xff\xe0\0\4\0\0" + frame + bytes(10))


async def sent(provider, *files):
    """The files that arrive, and the text."""
    await generate(provider.model, request(UserItem(text="", attachments=files), tools=()))
    seen = provider.seen[-1]
    return seen.files, "".join(event[1] for event in seen.history if event[0] == "user")


async def test_images_alone_as_data_and_by_url(provider):
    files = png(), Attachment("image/jpeg", url=URL)
    assert await sent(provider, *files) == (["image/png", URL], "")


@on("chat", "responses", "anthropic")
@pytest.mark.parametrize("name", [None, "bill", "bill\0\ud800.PDF"])
async def test_a_pdf(provider, name):
    assert await sent(provider, Attachment(PDF, b"%PDF", name=name)) == ([PDF], "")


async def test_a_pdf_by_url_is_a_note_on_chat_completions(provider):
    note = "[Attachment, not shown: application/pdf, bill]"
    expected = ([URL], "") if provider.route in ("responses", "anthropic") else ([], note)
    assert await sent(provider, Attachment(PDF, url=URL, name="bill")) == expected


@pytest.mark.parametrize("result", ["", "Here."])
@pytest.mark.parametrize("after", [(), (UserItem(text="Well?"),)])
async def test_images_in_results(provider, result, after):
    item = ran(PARIS, TOKYO, result=result, attachments=(png(),))
    await generate(provider.model, request(QUESTION, item, *after))
    seen = provider.seen[0]
    assert seen.files == ["image/png"] * 2
    assert [event[1].startswith(result) for event in seen.history if event[0] == "result"] == [
        True
    ] * 2


async def test_a_mislabelled_image_is_sent_as_what_it_is(provider):
    assert await sent(provider, png(media_type="image/jpeg")) == (["image/png"], "")


@pytest.mark.parametrize(
    ("provider", "make"),
    [
        ("anthropic", lambda: png(size=7_500_001)),
        ("anthropic", lambda: png(side=8001)),
        ("anthropic", lambda: jpeg(side=8001)),
        ("gemini", lambda: png(size=5_250_001)),
        ("gemini", lambda: Attachment("image/gif", b"GIF89a")),
        ("responses", lambda: Attachment(PDF, bytes(37_500_001))),
        ("chat", lambda: Attachment("image/png", b"")),
    ],
    indirect=["provider"],
)
async def test_a_file_that_the_provider_would_refuse_is_a_note(provider, make):
    file = make()
    note = f"[Attachment, not shown: {file.media_type}]"
    assert await sent(provider, file, jpeg(side=8000)) == (["image/jpeg"], note)


@on("anthropic")
@pytest.mark.parametrize(("count", "size", "kept"), [(22, 0, 20), (4, 7_500_000, 3)])
async def test_the_oldest_files_give_way_in_a_full_request(provider, count, size, kept):
    files = tuple(png(4000, size, name=f"n{n}") for n in range(count))
    items = UserItem(text="", attachments=files), AssistantItem(text="Seen."), UserItem(text="So?")
    await generate(provider.model, request(*items, tools=()))
    seen = provider.seen[-1]
    notes = [f"[Attachment, not shown: image/png, n{n}]" for n in range(count - kept)]
    text = next(event[1] for event in seen.history if event[0] == "user")
    assert (len(seen.files), text.splitlines()) == (kept, notes)


async def test_a_server_that_is_declared_to_take_only_text():
    provider = Strict("chat", supports={"tools"})
    assert await sent(provider, png()) == ([], "[Attachment, not shown: image/png]")

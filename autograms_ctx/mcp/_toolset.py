"""`MCPToolset`: a server's list of tools, kept up to date, and the calls of those tools."""

import base64
import functools
import hashlib
import json
import re
import time
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self

import anyio
from typing_extensions import override

from .._arguments import check_id, check_number, check_text, describe
from .._concurrency import Background, PerLoop
from .._context import may_pause
from .._errors import ToolError, logger
from .._forms import Phrases
from .._history import SAFE_NAME, Attachment
from .._tools import Approve, Tool, check_approve
from ._calls import MAY_HAVE_RUN, NOT_COMPLETED, Server, ServerCall
from ._clients import ClientFactory
from ._connection import TOOL_LEFT_OUT, Connection, RequestFailed, in_background
from ._rounds import Needs, Round

_FRESH_SECONDS = 60  # How long a list of tools is used. Also the longest delay before a retry.
_PATIENCE_SECONDS = 2  # How long turns wait for a new list before they go on with the old one.
_MAX_PAGES = 1_000
_TOO_LATE = " An answer may have come too late for it. To start afresh, call the tool again."
_UNKNOWN_MEDIA_TYPE = "application/octet-stream"


class _Link:
    """One event loop's link to a server: its connections, and any listing of tools under way."""

    def __init__(self, clients: ClientFactory, name: str, timeout: float) -> None:
        self._clients, self._name, self._timeout = clients, name, timeout
        self.connections: list[Connection] = []  # All but the last one are closing.
        self.listing: Background | None = None
        self.wait_until = 0.0  # When turns stop waiting for that listing.
        # A toolset that is dropped unclosed must not leave its server running.
        weakref.finalize(self, _retire_all, self.connections).atexit = False

    async def request(self, send: Callable[[Any], Awaitable[Any]], deadline: float) -> Any:
        """Return `await send(client)`. A request that provably had no effect is sent once more."""
        try:
            return await self._connection().request(send, deadline)
        except RequestFailed as failure:
            if not failure.was_refused:
                raise
        return await self._connection().request(send, deadline)

    def _connection(self) -> Connection:
        if not (self.connections and self.connections[-1].is_open):
            self.connections[:] = [old for old in self.connections if not old.has_ended]
            self.connections.append(new := Connection(self._clients, self._name, self._timeout))
            new.tools_changed = self.listing is None  # It may be a new version of the server.
        return self.connections[-1]


def _retire_all(connections: list[Connection]) -> None:
    for connection in connections:
        connection.retire_soon()


class MCPToolset(Server):
    """The tools of an MCP server, as one item of `tools=`. Make it once, and share it.

    It connects on first use, and again whenever the connection is lost. If the server has a
    question in a call, the conversation pauses to ask the user.

    Args:
        server: A URL, `mcp.StdioServerParameters`, a server object, an `mcp.Client` or a transport.
            Or a function that returns one of those, which is called for each connection.
        name: What logs and errors call the server.
        headers: Sent with each request to a URL, such as an API key.
        auth: An `httpx2.Auth` for a URL, such as those of `mcp.client.oauth`, which renew a token.
        prefix: Goes before each tool's name, joined by one `_`.
        include: The only tools to offer, by the server's names.
        approve: Runs before each of the tools, as it does for `tool`.
        timeout: The seconds that a call or a listing may take, without the waits for the user.
        phrases: The fixed words around the server's questions, if not the English ones.

    Attributes:
        name (str): As it was given.
        instructions (str | None): The server's advice on its tools, once they have been listed. No
            model sees it unless the program puts it in a prompt.
    """

    def __init__(
        self,
        server: Any,
        *,
        name: str,
        headers: Mapping[str, str] | None = None,
        auth: Any = None,
        prefix: str | None = None,
        include: Iterable[str] | None = None,
        approve: Approve | None = None,
        timeout: float = 60,
        phrases: Phrases | None = None,
    ) -> None:
        if isinstance(include, str | bytes) or not isinstance(include, Iterable | None):
            raise TypeError(f"include must be a list of tools' names, not {describe(include)}.")
        self._include = None if include is None else {check_text(n, "A name") for n in include}
        self._name, self.approve = check_id(name, "name"), check_approve(approve)
        self._timeout = check_number(timeout, "timeout")
        if not isinstance(phrases, Phrases | None):
            raise TypeError(f"phrases must be a Phrases, not {describe(phrases)}.")
        self._phrases = phrases
        if prefix is not None and not SAFE_NAME.fullmatch(check_text(prefix, "prefix")):
            raise ValueError(
                "prefix must be ASCII letters, digits, _ and -, and start with a letter or _; "
                f"not {prefix!r:.80}."
            )
        self._prefix = "" if prefix is None else prefix.removesuffix("_") + "_"
        clients = ClientFactory(server, headers, auth, self._timeout)
        self._links = PerLoop(functools.partial(_Link, clients, self._name, self._timeout))
        self.instructions: str | None = None
        self._tools: tuple[Tool, ...] = ()
        self._next_listing: float | None = None  # When to ask for the list again, once asked.
        self._retry_seconds = 0.0  # How long to wait if the next listing fails.

    @property
    def name(self) -> str:
        return self._name

    async def tools(self) -> Sequence[Tool]:
        """Return the server's tools. If it cannot be reached, return the last known, or none."""
        link = self._links.get()
        has_changed = any(connection.tools_changed for connection in link.connections)
        if self._next_listing is None or self._next_listing <= time.monotonic() or has_changed:
            self._start_listing(link)
        if link.listing:
            with anyio.CancelScope(deadline=link.wait_until):
                await link.listing.done.wait()
        return self._tools

    def _start_listing(self, link: _Link) -> None:
        """Ask for the list of tools in the background, unless that is under way already."""
        if link.listing is None:
            for connection in link.connections:
                connection.tools_changed = False
            patience = float("inf") if self._next_listing is None else _PATIENCE_SECONDS
            link.wait_until = anyio.current_time() + patience
            link.listing = in_background(functools.partial(self._list, link))

    async def _list(self, link: _Link) -> None:
        try:
            deadline = anyio.current_time() + self._timeout
            self._tools = self._tools_of(await link.request(self._read_pages, deadline))
            self._next_listing, self._retry_seconds = time.monotonic() + _FRESH_SECONDS, 0
        except Exception as error:
            if isinstance(error, RequestFailed) and error.may_have_run:
                error.connection.retire()
            # The first retry is at once. After that the delay doubles, from one second.
            self._next_listing = time.monotonic() + self._retry_seconds
            self._retry_seconds = min(2 * self._retry_seconds or 1, _FRESH_SECONDS)
            message = "The MCP server %r did not list its tools (%s). Going on with the %d known."
            logger.warning(message, self._name, error, len(self._tools))
        finally:
            link.listing = None

    async def _read_pages(self, client: Any) -> list[Any]:
        self.instructions = client.instructions
        listed, cursor, cursors = [], None, set[str | None]()
        while len(cursors) < _MAX_PAGES and cursor not in cursors:
            cursors.add(cursor)
            page = await client.list_tools(cursor=cursor)
            listed += page.tools
            if (cursor := page.next_cursor) is None:
                return listed
        logger.warning("The MCP server %r has a list of tools that never ends.", self._name)
        return listed

    def _tools_of(self, listed: list[Any]) -> tuple[Tool, ...]:
        """Make our tools from the server's descriptions. Log and skip any that is unusable."""
        tools: dict[str, Tool] = {}
        for spec in listed:
            if self._include is None or spec.name in self._include:
                name = _safe_name(self._prefix + spec.name)
                try:
                    tools[name] = Tool(
                        functools.partial(self._call, spec.name),
                        name=name,
                        description=spec.description or spec.title or "",
                        approve=self.approve,
                        parameters=spec.input_schema,
                        read_only=bool(spec.annotations and spec.annotations.read_only_hint),
                    )
                except (TypeError, ValueError) as error:
                    logger.warning(TOOL_LEFT_OUT, spec.name, self._name, error)
        if missing := sorted((self._include or set()) - {spec.name for spec in listed}):
            logger.warning(
                "The MCP server %r has no tool named %s.", self._name, ", ".join(missing)
            )
        return tuple(tools.values())

    # Never rename this method: a stored conversation that holds one of the tools names it.
    @may_pause
    async def _call(self, name: str, /, **arguments: Any) -> Any:
        return await ServerCall.begin(self, name, arguments).run()

    @override
    async def _send(self, round: Round, deadline: float) -> Any:
        link, name = self._links.get(), round.tool
        try:
            result = await link.request(round.send, deadline)
        except RequestFailed as failure:
            logger.warning("The tool %r of the MCP server %r failed: %s", name, self._name, failure)
            if failure.may_have_run and failure.connection.is_open:
                # One bad call is no reason to reconnect. A listing will show if the server works.
                self._start_listing(link)
            raise ToolError(self._explain(failure, round)) from None
        return result if isinstance(result, Needs) else _return_value(result)

    def _explain(self, failure: RequestFailed, round: Round) -> str:
        """Return what to tell the model of a failed call.

        It never quotes the transport's error, which could give away a URL or a command.
        """
        from mcp.shared.exceptions import ConnectionClosedError, MCPError
        from mcp.types import INVALID_PARAMS

        server, cause = f"The server {self._name!r}", failure.cause
        if not failure.may_have_run:
            outcome = NOT_COMPLETED if round.responses else MAY_HAVE_RUN
            outcome = "The tool did not run." if round.is_first else outcome
            return f"{server} {failure.denial or 'could not be reached'}. {outcome}"
        what = failure.denial or "gave no result"
        if isinstance(cause, TimeoutError):
            what += f" in {self._timeout:g} seconds"
        elif isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError):
            what = f"could not complete the call: {cause.message.rstrip('.')}"
            if cause.code == INVALID_PARAMS:
                return f"{server} {what}." + ("" if round.is_first else _TOO_LATE)
        return f"{server} {what}. {MAY_HAVE_RUN}"

    async def aclose(self) -> None:
        """Close this event loop's connection, and stop a server that it has started."""
        if link := self._links.pop():
            if listing := link.listing:
                listing.cancel()
                await listing.wait()
            for connection in link.connections:
                connection.close()
            for connection in list(link.connections):
                await connection.wait_closed()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    def __repr__(self) -> str:
        return f"<MCPToolset {self._name}>"


# From the server's names and results to ours


def _safe_name(name: str) -> str:
    """Return a tool name that every provider accepts. The same `name` always gives the same one."""
    if SAFE_NAME.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]|^(?![A-Za-z_])", "_", name)
    return f"{plain[:55]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def _return_value(result: Any) -> str | list[str | Attachment]:
    """Return, or raise, what a tool of ours would for this `CallToolResult`."""
    parts = list(map(_text_or_attachment, result.content))
    texts = [part for part in parts if isinstance(part, str)]
    if result.structured_content is not None:
        texts += _structured_text(result.structured_content, result.content)
    if result.is_error:
        raise ToolError("\n".join(texts) or "The tool failed, and gave no reason.")
    attachments = [part for part in parts if isinstance(part, Attachment)]
    return [*texts, *attachments] if attachments else "\n".join(texts)


def _structured_text(data: Any, blocks: list[Any]) -> list[str]:
    """Return a result's `structuredContent` as one JSON text, without the bytes of its files.

    Servers often send the same data both there and in the content `blocks`. If the blocks already
    say all of it, this returns no text, so that the model does not read it twice.
    """
    canonical = json.JSONEncoder(sort_keys=True).encode
    fields = [set(_leaves(block.model_dump(mode="json"))) for block in blocks]
    for place, block in enumerate(blocks):
        if block.type == "resource_link":  # The model is shown only these fields of a link.
            fields[place] = {block.type, block.name, str(block.uri)}
    texts = [block.text for block in blocks if block.type == "text"]
    files = [block.data for block in blocks if block.type in ("image", "audio")]
    files += [getattr(block.resource, "blob", "") for block in blocks if block.type == "resource"]
    shown = set(map(canonical, texts + files))
    for text in texts:
        with suppress(ValueError, RecursionError):
            shown.add(canonical(json.loads(text)))

    def is_repeated(value: Any) -> bool:
        """Whether `value` only repeats blocks, perhaps in a list or as `{"result": ...}`."""
        if canonical(value) in shown:
            return True
        if isinstance(value, dict) and len(value) == 1:
            return is_repeated(*value.values())
        if isinstance(value, list):
            return bool(value) and all(map(is_repeated, value))
        leaves = set(_leaves(value))
        return len(leaves) > 1 and any(map(leaves.issubset, fields))

    if is_repeated(data):
        return []
    text = json.dumps(data, ensure_ascii=False)
    for file in filter(None, files):
        # Without the opening quote, so that this also matches at the end of a data URL.
        text = text.replace(json.dumps(file)[1:], '[attached]"')
    return [text]


def _leaves(value: Any) -> Iterator[object]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _text_or_attachment(block: Any) -> str | Attachment:
    match block.type:
        case "text":
            return str(block.text)
        case "image" | "audio":
            return _attachment(block.mime_type, block.data, None)
        case "resource" if hasattr(block.resource, "text"):
            return str(block.resource.text)
        case "resource":
            name = str(block.resource.uri).rstrip("/").rpartition("/")[2]
            return _attachment(block.resource.mime_type, block.resource.blob, name)
        case "resource_link":
            return f"[Link: {block.name}, {block.uri}]"
    return f"[Content of the type {block.type}, not shown]"


def _attachment(media_type: str | None, text: str, name: str | None) -> str | Attachment:
    try:
        data = base64.b64decode(text)
    except ValueError:
        return "[A file that could not be decoded]"
    try:
        return Attachment(media_type or _UNKNOWN_MEDIA_TYPE, data=data, name=name)
    except ValueError:
        return Attachment(_UNKNOWN_MEDIA_TYPE, data=data, name=name)

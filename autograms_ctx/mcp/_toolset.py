"""`MCPToolset`: a server's list of tools, kept up to date, and the calls of them."""

import functools
import time
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import anyio

from .._arguments import check_id, check_number, check_text, describe
from .._concurrency import Background, PerLoop
from .._errors import ToolError, logger
from .._history import SAFE_NAME
from .._tools import Approve, Tool, check_approve
from .._values import StoredByName
from ._clients import Clients
from ._connection import LEFT_OUT, Connection, Failed, in_background
from ._content import safe_name, value_of

_FRESH_SECONDS = 60  # How long a list is used, and the longest pause after a failure to get one.
_PATIENCE_SECONDS = 2  # How long turns wait for any list but the first.
_MOST_PAGES = 1_000


class _Link:
    """What one event loop has of a server: its connections, and the listing that is under way."""

    def __init__(self, clients: Clients, name: str, timeout: float) -> None:
        self._clients, self._name, self._timeout = clients, name, timeout
        self.connections: list[Connection] = []  # All but the last are closing.
        self.listing: Background | None = None
        self.listed, self.wait_until = anyio.Event(), 0.0
        # A toolset that is dropped unclosed must not leave its server running.
        weakref.finalize(self, _retire, self.connections).atexit = False

    async def request(self, send: Callable[[Any], Awaitable[Any]]) -> Any:
        """The result of `send(client)`. What is refused goes once more, on a new connection."""
        deadline = anyio.current_time() + self._timeout
        try:
            return await self._connection().request(send, deadline)
        except Failed as failure:
            if not failure.was_refused:
                raise
        return await self._connection().request(send, deadline)

    def _connection(self) -> Connection:
        if not (self.connections and self.connections[-1].is_open):
            self.connections[:] = [old for old in self.connections if not old.has_ended]
            self.connections.append(new := Connection(self._clients, self._name, self._timeout))
            new.tools_changed = self.listing is None  # The server may have been replaced.
        return self.connections[-1]


def _retire(connections: list[Connection]) -> None:
    for connection in connections:
        connection.retire_soon()


class MCPToolset(StoredByName):
    """The tools of an MCP server, as one item of `tools=`. Make it once, and share it.

    It connects on first use, and again whenever the connection is lost.

    Args:
        server: A URL, `mcp.StdioServerParameters`, a server object, an `mcp.Client` or a transport.
            Or a function that returns one of those, which is called for each connection.
        name: What logs and errors call the server.
        headers: Sent with each request to a URL, such as an API key.
        auth: An `httpx2.Auth` for a URL, such as those of `mcp.client.oauth`, which renew a token.
        prefix: Goes before each tool's name, joined by one `_`.
        include: The only tools to offer, by the server's names.
        approve: Runs before each of the tools, as it does for `tool`.
        timeout: The seconds that a call or a listing may take.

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
    ) -> None:
        if isinstance(include, str | bytes) or not isinstance(include, Iterable | None):
            raise TypeError(f"include must be a list of tools' names, not {describe(include)}.")
        self._include = None if include is None else {check_text(n, "A name") for n in include}
        self._name, self.approve = check_id(name, "name"), check_approve(approve)
        self._timeout = check_number(timeout, "timeout")
        if prefix is not None and not SAFE_NAME.fullmatch(check_text(prefix, "prefix")):
            raise ValueError(
                "prefix must be ASCII letters, digits, _ and -, and start with a letter or _; "
                f"not {prefix!r:.80}."
            )
        self._prefix = "" if prefix is None else prefix.removesuffix("_") + "_"
        clients = Clients(server, headers, auth, self._timeout)
        self._links = PerLoop(functools.partial(_Link, clients, self._name, self._timeout))
        self.instructions: str | None = None
        self._tools: tuple[Tool, ...] = ()
        self._due: float | None = None  # When to ask for the list again. None if never asked.
        self._pause = 0.0  # After the last failure to get it.

    @property
    def name(self) -> str:
        return self._name

    async def tools(self) -> Sequence[Tool]:
        """The server's tools. If it cannot be reached, those that it last had, or none."""
        link = self._links.get()
        has_changed = any(connection.tools_changed for connection in link.connections)
        if self._due is None or self._due <= time.monotonic() or has_changed:
            self._start_listing(link)
        if link.listing:
            with anyio.CancelScope(deadline=link.wait_until):
                await link.listed.wait()
        return self._tools

    def _start_listing(self, link: _Link) -> None:
        if link.listing is None:
            for connection in link.connections:
                connection.tools_changed = False
            patience = float("inf") if self._due is None else _PATIENCE_SECONDS
            link.listed, link.wait_until = anyio.Event(), anyio.current_time() + patience
            link.listing = in_background(functools.partial(self._list, link))

    async def _list(self, link: _Link) -> None:
        try:
            self._tools = self._tools_of(await link.request(self._read_pages))
            self._due, self._pause = time.monotonic() + _FRESH_SECONDS, 0
        except Exception as error:
            if isinstance(error, Failed) and error.may_have_run:
                error.connection.retire()
            self._due = time.monotonic() + self._pause  # The first retry is at once.
            self._pause = min(2 * self._pause or 1, _FRESH_SECONDS)
            message = "The MCP server %r did not list its tools (%s). Going on with the %d known."
            logger.warning(message, self._name, error, len(self._tools))
        finally:
            link.listing = None
            link.listed.set()

    async def _read_pages(self, client: Any) -> list[Any]:
        self.instructions = client.instructions
        listed, cursor, cursors = [], None, set[str | None]()
        while len(cursors) < _MOST_PAGES and cursor not in cursors:
            cursors.add(cursor)
            page = await client.list_tools(cursor=cursor)
            listed += page.tools
            if (cursor := page.next_cursor) is None:
                return listed
        logger.warning("The MCP server %r has a list of tools that never ends.", self._name)
        return listed

    def _tools_of(self, listed: list[Any]) -> tuple[Tool, ...]:
        tools: dict[str, Tool] = {}
        for its in listed:
            if self._include is None or its.name in self._include:
                name = safe_name(self._prefix + its.name)
                try:
                    tools[name] = Tool(
                        functools.partial(self._call, its.name),
                        name=name,
                        description=its.description or its.title or "",
                        approve=self.approve,
                        parameters=its.input_schema,
                        read_only=bool(its.annotations and its.annotations.read_only_hint),
                    )
                except (TypeError, ValueError) as error:
                    logger.warning(LEFT_OUT, its.name, self._name, error)
        if missing := sorted((self._include or set()) - {its.name for its in listed}):
            logger.warning(
                "The MCP server %r has no tool named %s.", self._name, ", ".join(missing)
            )
        return tuple(tools.values())

    # A conversation that holds one of the tools has this method's name in its stored data.
    async def _call(self, name: str, /, **arguments: Any) -> Any:
        link = self._links.get()
        try:
            result = await link.request(lambda mcp: mcp.call_tool(name, arguments))
        except Failed as failure:
            logger.warning("The tool %r of the MCP server %r failed: %s", name, self._name, failure)
            if failure.may_have_run and failure.connection.is_open:
                # One bad call is no reason to restart a server. A listing shows if it still works.
                self._start_listing(link)
            raise ToolError(self._explain(failure)) from None
        return value_of(result)

    def _explain(self, failure: Failed) -> str:
        """What the model is told. A transport's own words could give away a URL or a command."""
        from mcp.shared.exceptions import ConnectionClosedError, MCPError
        from mcp.types import INVALID_PARAMS

        server, cause = f"The server {self._name!r}", failure.cause
        if not failure.may_have_run:
            return f"{server} {failure.denial or 'could not be reached'}. The tool did not run."
        what = failure.denial or "gave no result"
        if isinstance(cause, TimeoutError):
            what += f" in {self._timeout:g} seconds"
        elif isinstance(cause, MCPError) and not isinstance(cause, ConnectionClosedError):
            what = f"could not complete the call: {cause.message.rstrip('.')}"
            if cause.code == INVALID_PARAMS:
                return f"{server} {what}."
        return f"{server} {what}. The tool may or may not have run."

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

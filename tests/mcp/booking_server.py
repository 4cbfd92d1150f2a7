"""An MCP server that asks two questions in one call. Its arguments: a folder and a port.

Its key for the state of a call dies with its process, as the SDK's does by default.
"""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field

server = MCPServer("theatre", log_level="CRITICAL")


class Seats(BaseModel):
    count: int


class Consent(BaseModel):
    agrees: bool


def how_many() -> Elicit[Seats]:
    return Elicit("How many seats?", Seats)


def consent(seats: Annotated[Seats, Resolve(how_many)]) -> Elicit[Consent]:
    return Elicit(f"Is {10 * seats.count} euros all right?", Consent)


@server.tool()
def pay(
    to: Annotated[str, Field(json_schema_extra={"x-mcp-header": "To"})],
    seats: Annotated[Seats, Resolve(how_many)],
    price: Annotated[Consent, Resolve(consent)],
) -> str:
    """If the folder has a file "victim", the process with that id is killed after the effect."""
    with Path(sys.argv[1], "bookings").open("a") as file:
        print(seats.count, to, file=file)
    if (victim := Path(sys.argv[1], "victim")).exists():
        os.kill(int(victim.read_text()), signal.SIGKILL)
        victim.unlink()
    return f"Booked {seats.count}."


if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[2]))

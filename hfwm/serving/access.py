"""Who may ask the server what, and how often."""

import hmac
import math
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from ipaddress import IPv4Address, ip_address, ip_network
from pathlib import Path

from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.exceptions import HTTPException
from starlette.requests import Request

from hfwm.errors import require
from hfwm.files.encoding import decode
from hfwm.secrecy import read_file

SHORTEST_TOKEN = 16
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


@dataclass
class Access:
    """The operator's rules.

    Attributes:
        tokens: Whoever presents one gets the details of a result, and has no limit on the rate.
        per_minute: How many checks one address gets without a token, or 0 for any number.
        max_bytes: The most that a request's body may have.
        hosts: The names under which the server answers, or none for any. Without them, a web page
            could reach a server on loopback by pointing its own name there.
    """

    tokens: Collection[str] = field(default=(), repr=False)
    per_minute: int = 60
    max_bytes: int = 10_000_000
    hosts: Collection[str] = LOOPBACK_NAMES

    def __post_init__(self) -> None:
        self._limiter = FixedWindowRateLimiter(MemoryStorage())

    def admit(self, request: Request, token: str | None) -> bool:
        """Say whether a request has a right token. Raise for a wrong one, or for one too many."""
        if token and any(hmac.compare_digest(token.encode(), t.encode()) for t in self.tokens):
            return True
        limit, client = RateLimitItemPerMinute(self.per_minute), client_of(request)
        if self.per_minute and not self._limiter.hit(limit, client):
            wait = math.ceil(self._limiter.get_window_stats(limit, client).reset_time - time.time())
            message = f"The limit is {self.per_minute} checks a minute. Try again in {wait} s."
            raise HTTPException(429, message, {"Retry-After": str(wait)})
        if token:
            raise HTTPException(401, "This token is not known.", {"WWW-Authenticate": "Bearer"})
        return False


def client_of(request: Request) -> str:
    """The client's address or, since one subscriber has a whole IPv6 /64, its network."""
    host = request.client.host if request.client else ""
    try:
        address = ip_address(host)
    except ValueError:
        return host
    if isinstance(address, IPv4Address) or address.ipv4_mapped:
        return host
    return str(ip_network((address, 64), strict=False))


def read_tokens(path: Path) -> list[str]:
    """The tokens in a file that has one on each line."""
    text = decode(read_file(path, "a token file", 2**20)).removeprefix("\ufeff")
    tokens = [token for line in text.splitlines() if (token := line.strip())]
    require(
        tokens and all(len(t) >= SHORTEST_TOKEN and t.isascii() and " " not in t for t in tokens),
        f"A token file has one token a line, of {SHORTEST_TOKEN} or more ASCII characters with no "
        "space. Make one with: openssl rand -hex 32",
    )
    return tokens

"""One URL to its bytes: redirects, statuses, and the limits of time and size."""

import asyncio
import socket
import string
from collections import defaultdict
from dataclasses import dataclass
from urllib.parse import quote

import httpx

from teamstack_cli.fetch.connections import Connections
from teamstack_cli.fetch.failures import FetchError, Reason
from teamstack_cli.fetch.hosts import Host, HostName, host_name, parse_url, seconds_to_wait
from teamstack_cli.fetch.options import Options

MAX_REDIRECTS = 8
# One request may take this many timeouts in all, so a server cannot drip bytes for ever.
TIMEOUTS_PER_REQUEST = 6
DEFAULT_PAUSE = 1.0


@dataclass(frozen=True)
class Body:
    """A body that states no length ends when its connection does, so a break looks like its end: `may_be_cut`."""

    data: bytes
    may_be_cut: bool


class Client:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._hosts: dict[HostName, Host] = defaultdict(lambda: Host(options.per_host))
        self._connections = Connections(options)

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def get(self, text: str) -> Body:
        """The body at this URL, as sent. Raises FetchError."""
        url = parse_url(text)
        for _ in range(MAX_REDIRECTS + 1):
            response, data = await self._ask(url)
            if response.is_success:
                return Body(data, {"content-length", "transfer-encoding"}.isdisjoint(response.headers))
            if not response.has_redirect_location:
                passing = response.is_server_error or response.status_code == httpx.codes.REQUEST_TIMEOUT
                reason = Reason.UNREACHABLE if passing else Reason.GONE
                raise FetchError(reason, f"HTTP {response.status_code}", passing=passing)
            url = parse_url(_location(response), base=url)
        raise FetchError(Reason.GONE, f"more than {MAX_REDIRECTS} redirects")

    async def _ask(self, url: httpx.URL) -> tuple[httpx.Response, bytes]:
        host = self._hosts[host_name(url)]
        try:
            async with (
                host.turn(),
                asyncio.timeout(TIMEOUTS_PER_REQUEST * self._options.timeout),
                self._connections.get(url) as response,
            ):
                _heed_pause(response, host)
                # Error pages are read too: that leaves the connection fit for the next request.
                return response, await self._capped_body(response)
        except (TimeoutError, httpx.TimeoutException):
            host.stalled()
            raise FetchError(Reason.UNREACHABLE, "timed out", passing=True) from None
        except (httpx.TransportError, OSError) as error:
            # The resolver has a timeout of its own, which a lapsed domain would cost for each of its URLs.
            if isinstance(error, socket.gaierror) and error.errno == socket.EAI_AGAIN:
                host.stalled()
            raise FetchError(Reason.UNREACHABLE, str(error) or type(error).__name__, passing=True) from None
        except (httpx.InvalidURL, UnicodeError) as error:
            raise FetchError(Reason.BAD_URL, str(error)) from None

    async def _capped_body(self, response: httpx.Response) -> bytes:
        limit = self._options.max_bytes
        chunks, size = [], 0
        if int(response.headers.get("Content-Length", 0)) <= limit:
            async for chunk in response.aiter_raw():
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    break
            else:
                return b"".join(chunks)
        raise FetchError(Reason.TOO_MANY_BYTES, f"more than {limit:,} bytes")


def _heed_pause(response: httpx.Response, host: Host) -> None:
    status = response.status_code
    # Some caches put the header on every error page, but no wait brings back a dead link.
    may_pass = response.is_error and status not in (httpx.codes.NOT_FOUND, httpx.codes.GONE)
    asked = seconds_to_wait(response.headers.get("Retry-After", "")) if may_pass else None
    if status == httpx.codes.TOO_MANY_REQUESTS or asked is not None:
        host.stalled(DEFAULT_PAUSE if asked is None else asked)
        raise FetchError(Reason.UNREACHABLE, f"HTTP {status}", passing=True)
    host.answered()


def _location(response: httpx.Response) -> str:
    """The header's own bytes. httpx would guess their encoding, send them back as UTF-8, and join repeats by commas."""
    raw = next(value for name, value in response.headers.raw if name.lower() == b"location")
    return quote(raw, safe=string.punctuation)

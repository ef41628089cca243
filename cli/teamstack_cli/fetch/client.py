"""One URL to its bytes, within limits of address, time and size.

This uses httpx's transport rather than its client, which would follow a redirect unchecked,
inflate a body without limit and carry cookies from one image to the next.
"""

import asyncio
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager

import httpx

from teamstack_cli.fetch import addresses
from teamstack_cli.fetch.failures import FetchError, Reason
from teamstack_cli.fetch.hosts import Host, HostName, host_name, parse_url, seconds_to_wait
from teamstack_cli.fetch.options import Options

MAX_REDIRECTS = 8
# One request may take this many timeouts in all, so a server cannot drip bytes for ever.
TIMEOUTS_PER_REQUEST = 6
DEFAULT_PAUSE = 1.0
_NAME_LIFETIME = 300.0
_HEADERS = {
    "User-Agent": "teamstack-fetch",
    "Accept": "image/jpeg, image/png, */*;q=0.5",
    "Accept-Encoding": "identity",
}


def resolve(name: str) -> list[str]:
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


class Client:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._hosts: dict[HostName, Host] = defaultdict(lambda: Host(options.per_host))
        self._names: dict[str, tuple[float, list[str]]] = {}
        # Dead domains keep a resolver thread for seconds, so each connection has its own.
        self._resolvers = ThreadPoolExecutor(options.connections)
        self._tls = httpx.create_ssl_context()
        self._idle: list[tuple[HostName, httpx.AsyncHTTPTransport]] = []

    async def aclose(self) -> None:
        self._resolvers.shutdown(wait=False, cancel_futures=True)
        for _, connection in self._idle:
            await connection.aclose()

    async def get(self, text: str) -> bytes:
        """The body at this URL, as sent. Raises FetchError."""
        url = parse_url(text)
        for _ in range(MAX_REDIRECTS + 1):
            answer = await self._ask(url)
            if isinstance(answer, bytes):
                return answer
            url = answer
        raise FetchError(Reason.GONE, f"more than {MAX_REDIRECTS} redirects")

    async def _ask(self, url: httpx.URL) -> bytes | httpx.URL:
        host = self._hosts[host_name(url)]
        try:
            async with (
                host.turn(),
                asyncio.timeout(TIMEOUTS_PER_REQUEST * self._options.timeout),
                self._connection(host_name(url)) as connection,
                aclosing(await self._send(connection, url)) as response,
            ):
                return await self._read(response, url, host)
        except (TimeoutError, httpx.TimeoutException):
            host.stalled()
            raise FetchError(Reason.UNREACHABLE, "timed out", passing=True) from None
        except (httpx.TransportError, OSError) as error:
            detail = str(error) or type(error).__name__
            raise FetchError(Reason.UNREACHABLE, detail, passing=True) from None
        except (httpx.InvalidURL, UnicodeError) as error:
            raise FetchError(Reason.BAD_URL, str(error)) from None

    @asynccontextmanager
    async def _connection(self, name: HostName) -> AsyncIterator[httpx.AsyncHTTPTransport]:
        """Lend a kept-alive connection to this host.

        httpx's own pool is keyed by the URL, which here holds an address that several names with
        different certificates may share. It also scans all its connections for every request.
        """
        kept = next((entry for entry in self._idle if entry[0] == name), None)
        if kept:
            self._idle.remove(kept)
        else:
            limits = httpx.Limits(max_connections=1)
            kept = name, httpx.AsyncHTTPTransport(verify=self._tls, limits=limits)
        try:
            yield kept[1]
        finally:
            self._idle.append(kept)
            if len(self._idle) > self._options.connections:
                await self._idle.pop(0)[1].aclose()

    async def _send(self, connection: httpx.AsyncHTTPTransport, url: httpx.URL) -> httpx.Response:
        """Connect to the very address that was checked: a second look-up could give another."""
        name = url.raw_host.decode("ascii")
        candidates = await self._checked_addresses(name)
        untried = list(candidates)
        while True:
            address = untried.pop(0)
            request = httpx.Request(
                "GET",
                url.copy_with(host=address),
                headers={"Host": url.netloc.decode("ascii"), **_HEADERS},
                extensions={
                    "sni_hostname": name,
                    "timeout": httpx.Timeout(self._options.timeout).as_dict(),
                },
            )
            try:
                return await connection.handle_async_request(request)
            except (httpx.ConnectError, httpx.ConnectTimeout):
                candidates.sort(key=address.__eq__)  # later requests try this address last
                if not untried:
                    raise

    async def _checked_addresses(self, name: str) -> list[str]:
        expiry, found = self._names.get(name, (0.0, []))
        if expiry <= time.monotonic():
            found = await asyncio.get_running_loop().run_in_executor(self._resolvers, resolve, name)
            self._names[name] = time.monotonic() + _NAME_LIFETIME, found
        for address in found:
            if not addresses.is_allowed(address, allow_private=self._options.allow_private):
                raise FetchError(Reason.PRIVATE, f"{address} is not a public address")
        return found

    async def _read(self, response: httpx.Response, url: httpx.URL, host: Host) -> bytes | httpx.URL:
        status = response.status_code
        # Some caches put the header on every error page, but no wait brings back a dead link.
        may_pass = response.is_error and status not in (httpx.codes.NOT_FOUND, httpx.codes.GONE)
        asked = seconds_to_wait(response.headers.get("Retry-After", "")) if may_pass else None
        if status == httpx.codes.TOO_MANY_REQUESTS or asked is not None:
            host.stalled(DEFAULT_PAUSE if asked is None else asked)
            raise FetchError(Reason.UNREACHABLE, f"HTTP {status}", passing=True)
        host.answered()
        # Error pages are read too: that leaves the connection fit for the next request.
        body = await self._capped_body(response)
        if response.has_redirect_location:
            return parse_url(response.headers["Location"], base=url)
        if response.is_server_error or status == httpx.codes.REQUEST_TIMEOUT:
            raise FetchError(Reason.UNREACHABLE, f"HTTP {status}", passing=True)
        if not response.is_success:
            raise FetchError(Reason.GONE, f"HTTP {status}")
        return body

    async def _capped_body(self, response: httpx.Response) -> bytes:
        limit = self._options.max_bytes
        too_large = FetchError(Reason.TOO_MANY_BYTES, f"more than {limit:,} bytes")
        if int(response.headers.get("Content-Length", 0)) > limit:
            raise too_large
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > limit:
                raise too_large
        return bytes(body)

"""Redis or Valkey: one server, a Sentinel group or a Cluster."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any
from urllib.parse import urlsplit

import hiredis
from redis.asyncio import Redis, RedisCluster, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, ConnectionError, RedisClusterException, RedisError

from clickprior.errors import InputError, Unavailable
from clickprior.store.base import Append, CompareAndSet
from clickprior.store.names import ANY_SHARD, shard_of

TIMEOUT_SECONDS = 3.0
_NAMES_PER_SCAN = 2000

# Comparisons are made before anything is written, and the first line has a full Redis refuse the script
# before it starts. So it writes everything or nothing, and running it twice is a conflict, not a double count.
_COMMIT = """#!lua
local call, updates = redis.call, tonumber(ARGV[1])
local function set(name, value, ttl)
  if value == '' then call('DEL', name)
  elseif ttl == '0' then call('SET', name, value)
  else call('SET', name, value, 'EX', ttl) end
end
for i = 1, updates do
  local seen = ARGV[3 * i - 1]
  if seen ~= '*' and (call('GET', KEYS[i]) or '') ~= seen then return 0 end
end
for i = 1, updates do set(KEYS[i], ARGV[3 * i], ARGV[3 * i + 1]) end
for i = updates + 1, #KEYS do
  local at = 4 * i - updates - 2
  local name, seen, merged, ttl = KEYS[i], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3]
  local old = merged ~= '' and (call('GET', name) or '')
  if old == seen then
    set(name, merged, ttl)
  elseif old and old:sub(1, #seen) == seen then
    set(name, merged .. old:sub(#seen + 1), ttl)
  else
    call('APPEND', name, ARGV[at])
    if ttl ~= '0' then call('EXPIRE', name, ttl) end
  end
end
return 1
"""


class RedisStore:
    """A namespace goes before each name, outside its hash tag, so that the name stays in its shard."""

    def __init__(self, url: str, namespace: str | None = None) -> None:
        self._prefix = f"{namespace}:".encode() if namespace else b""
        self.sharded = False
        self._url, self._connected = url, False
        self._connecting = asyncio.Lock()
        try:
            self._server: Any = _sentinel(url) if "+sentinel://" in url else Redis.from_url(url, **_options())
        except (ValueError, TypeError):
            raise InputError(
                "--redis-url must look like redis://host:6379, rediss://:password@host:6379 or "
                "redis+sentinel://host:26379,host:26379/name, with special characters percent-encoded."
            ) from None

    async def _connect(self) -> None:
        async with self._connecting:
            if not self._connected:
                hello = await self._server.execute_command("HELLO")
                self.sharded = b"cluster" in hello
                if self.sharded:
                    await self._server.aclose()
                    self._server = RedisCluster.from_url(self._url, require_full_coverage=False, **_options())
                self._connected = True

    async def read(self, names: Sequence[bytes]) -> list[bytes | None]:
        if not names:
            return []
        try:
            if not self._connected:
                await self._connect()
            if not self.sharded:
                return await self._call(("MGET", *self._keys(names)))  # type: ignore[no-any-return]
            shards = defaultdict(list)
            for name in names:
                shards[shard_of(name)].append(name)
            replies = await self._on_each([("MGET", *self._keys(group)) for group in shards.values()])
        except _FAILURES as error:
            raise _unavailable(error) from None
        found = {
            n: v
            for group, reply in zip(shards.values(), replies, strict=True)
            for n, v in zip(group, reply, strict=True)
        }
        return [found[name] for name in names]

    async def commit(self, updates: Sequence[CompareAndSet], appends: Sequence[Append] = ()) -> set[bytes]:
        try:
            if not self._connected:
                await self._connect()
            if not self.sharded:
                return set() if await self._call(self._script(updates, appends)) else {c.name for c in updates}
            shards: dict[bytes, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
            for update in updates:
                shards[shard_of(update.name)][0].append(update)
            for append in appends:
                shards[shard_of(append.name)][1].append(append)
            replies = await self._on_each([self._script(*writes) for writes in shards.values()])
        except _FAILURES as error:
            raise _unavailable(error) from None
        return {
            update.name for (own, _), done in zip(shards.values(), replies, strict=True) if not done for update in own
        }

    async def scan(self, start: bytes) -> AsyncIterator[list[bytes]]:
        pattern = self._prefix + ANY_SHARD + re.sub(rb"[][*?\\]", rb"\\\g<0>", start) + b"*"
        batch = []
        try:
            if not self._connected:
                await self._connect()
            async for name in self._server.scan_iter(match=pattern, count=_NAMES_PER_SCAN):  # of every primary
                batch.append(name.removeprefix(self._prefix))
                if len(batch) == _NAMES_PER_SCAN:
                    yield batch
                    batch = []
        except _FAILURES as error:
            raise _unavailable(error) from None
        if batch:
            yield batch

    def _keys(self, names: Iterable[bytes]) -> Iterable[bytes]:
        return map(self._prefix.__add__, names) if self._prefix else names

    def _script(self, updates: Sequence[CompareAndSet], appends: Sequence[Append]) -> tuple[Any, ...]:
        keys = self._keys(map(attrgetter("name"), chain(updates, appends)))
        compared = chain.from_iterable(map(attrgetter("seen", "value", "ttl_seconds"), updates))
        appended = chain.from_iterable(map(attrgetter("cells", "seen", "merged", "ttl_seconds"), appends))
        return "EVAL", _COMMIT, len(updates) + len(appends), *keys, len(updates), *compared, *appended

    async def _call(self, command: tuple[Any, ...]) -> Any:
        """Straight on a pooled connection: the client's own path looks at each of a batch's thousands of arguments."""
        packed, pool = hiredis.pack_command(command), self._server.connection_pool
        connection = await pool.get_connection()

        async def exchange() -> Any:
            await connection.send_packed_command(packed, check_health=False)
            return await connection.read_response()

        try:
            return await connection.retry.call_with_retry(exchange, lambda _: connection.disconnect())
        finally:
            await pool.release(connection)

    async def _on_each(self, commands: Sequence[tuple[Any, ...]]) -> Any:
        """A Cluster pipeline sends each node its commands, to all the nodes at once, and follows moved slots."""
        pipeline = self._server.pipeline()
        for command in commands:
            pipeline.execute_command(*command)
        return await pipeline.execute()

    async def close(self) -> None:
        await self._server.aclose()


def _options() -> dict[str, Any]:
    """One immediate retry replaces a connection that died while idle. The comparisons make it harmless."""
    retry = Retry(NoBackoff(), 1, (ConnectionError,))
    return {"retry": retry, "protocol": 2, "socket_timeout": TIMEOUT_SECONDS, "socket_connect_timeout": 1.0}


def _sentinel(url: str) -> Any:
    parts = urlsplit(url)
    credentials, at, hosts = parts.netloc.rpartition("@")
    scheme = parts.scheme.removesuffix("+sentinel")
    options: dict[str, Any] = {**_options(), **parse_url(f"{scheme}://{credentials}{at}primary?{parts.query}")}
    del options["host"]
    options["ssl"] = options.pop("connection_class", None) is not None
    addresses = [(host, int(port)) for host, port in (address.rsplit(":", 1) for address in hosts.split(","))]
    return Sentinel(addresses, sentinel_kwargs=options, **options).master_for(parts.path.strip("/"))


_FAILURES = (RedisError, RedisClusterException, OSError)


def _unavailable(error: Exception) -> Unavailable:
    """Redis's own message may quote a command, and so a password or an id: only its kind is passed on."""
    if isinstance(error, AuthenticationError):
        return Unavailable("Redis refused the password. Check --redis-url.")
    return Unavailable(f"Redis is not available ({type(error).__name__}). Check it, and --redis-url.")

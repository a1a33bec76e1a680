"""Redis or Valkey: one server, a Sentinel group or a Cluster."""

import re
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from functools import partial
from hashlib import sha1
from itertools import chain
from operator import attrgetter
from typing import Any

from hiredis import pack_command
from redis.exceptions import AuthenticationError, RedisError, ResponseError

from clickprior.errors import Unavailable
from clickprior.store.base import MARK_BYTES, SEALED, Append, CompareAndSet, Eviction, Splice, Update
from clickprior.store.names import ANY_SHARD, shard_of
from clickprior.store.redis_arguments import command, commands
from clickprior.store.redis_nodes import Nodes

_NAMES_PER_SCAN = 2000
_INFO = pack_command(("INFO", "memory", "stats"))
_INFO_LINE = re.compile(rb"^(\w+):(\S+)", re.MULTILINE)

# Comparisons are made before anything is written, and the first line has a full Redis refuse the script
# before it starts. So it writes everything or nothing, and running it twice is a conflict, not a double count.
# The arguments are two counts, and then three for each `CompareAndSet` and four for each `Splice` and `Append`.
_COMMIT = f"""#!lua
local call, KEYS, ARGV = redis.call, KEYS, ARGV
local sets, updates = tonumber(ARGV[1]), tonumber(ARGV[2])
local spliced, unwritten = {{}}, {{}}
for i = 1, sets do
  local seen = ARGV[3 * i]
  if seen ~= '*' and (call('GET', KEYS[i]) or '') ~= seen then return 0 end
end
for i = sets + 1, updates do
  local name, at = KEYS[i], 4 * i - sets - 1
  local seen, entry = ARGV[at], ARGV[at + 1]
  local old = spliced[name] or call('GET', name)
  if old == '{SEALED.decode()}' or (not old and ARGV[at + 3] ~= '0') then return 0 end
  if not old then old, unwritten[name] = '', true end
  local first, last = old:find(seen == '' and entry:sub(1, {MARK_BYTES}) or seen, 1, true)
  if (first == nil) ~= (seen == '') then return 0 end
  spliced[name] = first and old:sub(1, first - 1) .. entry .. old:sub(last + 1) or old .. entry
end

local function set(name, value, ttl)
  if ttl == '0' then return call('SET', name, value, 'GET') end
  return call('SET', name, value, 'EX', ttl, 'GET')
end
for i = 1, sets do
  if ARGV[3 * i + 1] == '' then call('DEL', KEYS[i]) else set(KEYS[i], ARGV[3 * i + 1], ARGV[3 * i + 2]) end
end
for i = sets + 1, updates do
  local name, ttl = KEYS[i], ARGV[4 * i - sets + 1]
  if unwritten[name] then
    unwritten[name] = nil
    call('SET', name, spliced[name], 'EX', ttl)
  else
    call('SET', name, spliced[name], 'KEEPTTL')
    call('EXPIRE', name, ttl, 'GT')
  end
end
for i = updates + 1, #KEYS do
  local name, at = KEYS[i], 4 * i - sets - 1
  local cells, seen, merged, ttl = ARGV[at], ARGV[at + 1], ARGV[at + 2], ARGV[at + 3]
  if merged == '' then
    call('APPEND', name, cells)
    if ttl ~= '0' then call('EXPIRE', name, ttl) end
  else
    local old = set(name, merged, ttl) or ''
    if old ~= seen then set(name, old:sub(1, #seen) == seen and merged .. old:sub(#seen + 1) or old .. cells, ttl) end
  end
end
return 1
"""
_COMMIT_HASH = sha1(_COMMIT.encode(), usedforsecurity=False).hexdigest().encode()
_NAME = attrgetter("name")
_OF_SET = attrgetter("seen", "value", "ttl_seconds")
_OF_SPLICE = attrgetter("seen", "entry", "ttl_seconds", "bucket_bytes")
_OF_APPEND = attrgetter("cells", "seen", "merged", "ttl_seconds")


class RedisStore:
    """A namespace goes before each name, outside its hash tag, so that the name stays in its shard."""

    def __init__(self, url: str, namespace: str | None = None) -> None:
        self._prefix = f"{namespace}:".encode() if namespace else b""
        self._nodes = Nodes(url, _COMMIT)
        self.sharded = False

    async def _discover(self) -> None:
        await self._nodes.discover()
        self.sharded = self._nodes.clustered

    async def read(self, names: Sequence[bytes]) -> list[bytes | None]:
        """On a Cluster each name is a command of its own, which a slot that is half moved can still answer."""
        if not names:
            return []
        try:
            if not self._nodes.known:
                await self._discover()
            keys = self._keys(names)
            if self.sharded:
                return await self._nodes.spread("reading", list(map(shard_of, names)), keys, partial(commands, b"GET"))
            return await self._nodes.call("reading", command((b"MGET", keys), 1 + len(keys)))  # type: ignore[no-any-return]
        except RedisError as error:
            raise _unavailable(error) from None

    async def commit(self, updates: Sequence[Update], appends: Sequence[Append] = ()) -> set[bytes]:
        try:
            if not self._nodes.known:
                await self._discover()
            if not self.sharded:
                done = await self._nodes.call("writing", self._script(updates, appends))
                return set() if done else set(map(_NAME, updates))
            shards: dict[bytes, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
            for update in updates:
                shards[shard_of(update.name)][0].append(update)
            for append in appends:
                shards[shard_of(append.name)][1].append(append)
            scripts = [self._script(*own) for own in shards.values()]
            replies = await self._nodes.spread("writing", list(shards), scripts, b"".join)
        except RedisError as error:
            raise _unavailable(error) from None
        return {
            update.name for (own, _), done in zip(shards.values(), replies, strict=True) if not done for update in own
        }

    async def scan(self, start: bytes) -> AsyncIterator[list[bytes]]:
        pattern = self._prefix + ANY_SHARD + re.sub(rb"[][*?\\]", rb"\\\g<0>", start) + b"*"
        try:
            if not self._nodes.known:
                await self._discover()
            for node in await self._nodes.primaries():
                cursor = None
                while cursor != b"0":
                    step = command((b"SCAN", cursor or 0, b"MATCH", pattern, b"COUNT", _NAMES_PER_SCAN), 6)
                    cursor, keys = await self._nodes.call("reading", step, node)
                    if keys:
                        yield [key.removeprefix(self._prefix) for key in keys]
        except RedisError as error:
            raise _unavailable(error) from None

    async def eviction(self) -> Eviction:
        try:
            if not self._nodes.known:
                await self._discover()
            reports = [await self._nodes.call("reading", _INFO, node) for node in await self._nodes.primaries()]
        except RedisError as error:
            raise _unavailable(error) from None
        nodes = [dict(_INFO_LINE.findall(report)) for report in reports]
        return Eviction(
            is_allowed=any(
                node.get(b"maxmemory", b"0") != b"0" and node.get(b"maxmemory_policy") != b"noeviction"
                for node in nodes
            ),
            names=sum(int(node.get(b"evicted_keys", 0)) for node in nodes),
        )

    def _keys(self, names: Sequence[bytes]) -> Sequence[bytes]:
        return list(map(self._prefix.__add__, names)) if self._prefix else names

    def _script(self, updates: Sequence[Update], appends: Sequence[Append]) -> bytes:
        sets = [update for update in updates if type(update) is CompareAndSet]
        splices = [update for update in updates if type(update) is Splice]
        keys = self._keys([*map(_NAME, chain(sets, splices, appends))])
        values = [*map(_OF_SET, sets), *map(_OF_SPLICE, splices), *map(_OF_APPEND, appends)]
        arguments = b"EVALSHA", _COMMIT_HASH, len(keys), keys, len(sets), len(updates), values
        return command(arguments, 5 + 5 * len(keys) - len(sets))

    async def close(self) -> None:
        await self._nodes.close()


def _unavailable(error: RedisError) -> Unavailable:
    """Redis's own message may quote a command, and so a password or an id: only its kind is passed on."""
    code = re.match(r"[A-Z]+\b", str(error)) if type(error) is ResponseError else None
    kind = code[0] if code else type(error).__name__
    if isinstance(error, AuthenticationError) or kind == "NOAUTH":
        return Unavailable("Redis refused the password. Check --redis-url.")
    if kind == "CROSSSLOT":
        return Unavailable("Redis refused names from several slots. Point --redis-url at a node, and not at a proxy.")
    return Unavailable(f"Redis is not available ({kind}). Check it, and --redis-url.")

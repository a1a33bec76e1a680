"""Which Redis has each shard, and getting commands there through reshards, failovers and changes of address."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

from hiredis import pack_command
from redis.asyncio import ConnectionPool, Sentinel
from redis.asyncio.connection import parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, RedisError, ResponseError, TimeoutError

from clickprior.errors import InputError
from clickprior.store.names import SLOTS
from clickprior.store.redis_links import Link

TIMEOUT_SECONDS = 3.0
_OPTIONS = {"retry": Retry(NoBackoff(), 0), "protocol": 2, "socket_connect_timeout": 1.0}
_MOST_REPEATS, _PAUSE_SECONDS = 12, 0.01
"""A write waits for a slot that is half moved, a little longer each time."""
_ASKING = pack_command(("ASKING",))
Purpose = Literal["reading", "writing"]
Pack = Callable[[list[bytes]], bytes]


class Node:
    """Reads have their own connection, so that they go on while Redis holds writes back, as in a failover."""

    def __init__(self, new_connection: Callable[[], Any], host: str) -> None:
        self.reading, self.writing, self.host = Link(new_connection), Link(new_connection), host


class _Repeat(NamedTuple):
    node: Node
    preamble: list[bytes]


class Nodes:
    def __init__(self, url: str, script: str) -> None:
        """`script` is given to a node that turns out to lack it."""
        try:
            self._pool = _sentinel_pool(url) if "+sentinel://" in url else ConnectionPool.from_url(url, **_options())
            self._pool.make_connection()
        except ValueError, TypeError:
            raise InputError(
                "--redis-url must look like redis://host:6379, rediss://:password@host:6379 or "
                "redis+sentinel://host:26379,host:26379/name, with special characters percent-encoded "
                "and no options but redis-py's."
            ) from None
        self._load_script = pack_command(("SCRIPT", "LOAD", script))
        self._seed = Node(self._pool.make_connection, self._pool.connection_kwargs.get("host", ""))
        self._by_address: dict[tuple[str, int], Node] = {}
        self._owners = dict.fromkeys(SLOTS, self._seed)
        self.known = self.clustered = self._stale = False

    async def discover(self) -> None:
        hello = await self.call("reading", pack_command(("HELLO",)))
        self.known, self.clustered, self._stale = True, b"cluster" in hello, b"cluster" in hello

    async def primaries(self) -> list[Node]:
        if self.clustered:
            await self._find_owners()
        return list(dict.fromkeys(self._owners.values()))

    async def call(self, purpose: Purpose, command: bytes, node: Node | None = None) -> Any:
        """On the one Redis, or on this node."""
        node = node or self._seed
        replies = await getattr(node, purpose).send(command)
        if isinstance(replies[0], RedisError):
            await self._mend(purpose, [None], lambda _: command, [node], replies)
        return replies[0]

    async def spread(self, purpose: Purpose, shards: Sequence[bytes], items: Sequence[bytes], pack: Pack) -> list[Any]:
        """A command for each item, on its shard's node, with one write to each node."""
        if self._stale:
            await self._find_owners()
        nodes = list(map(self._owners.__getitem__, shards))
        replies = await _send(purpose, nodes, items, pack)
        if any(issubclass(kind, RedisError) for kind in set(map(type, replies))):
            await self._mend(purpose, shards, lambda place: pack([items[place]]), nodes, replies)
        return replies

    async def _mend(
        self,
        purpose: Purpose,
        shards: Sequence[bytes | None],
        command_at: Callable[[int], bytes],
        nodes: list[Node],
        replies: list[Any],
    ) -> None:
        """Repeat the commands that failed, or raise. A refused command did nothing, and a lost one has comparisons."""
        may_reconnect = True
        for attempt in range(_MOST_REPEATS + 1):
            failures = {place: reply for place, reply in enumerate(replies) if isinstance(reply, RedisError)}
            if not failures:
                return
            if cut_off := {nodes[place]: failure for place, failure in failures.items() if _is_cut_off(failure)}:
                await self._reconnect(cut_off, may_reconnect)
                may_reconnect = False
            if attempt == _MOST_REPEATS:
                raise next(iter(failures.values()))
            if any(_code(failure) == "TRYAGAIN" for failure in failures.values()):
                await asyncio.sleep(_PAUSE_SECONDS * attempt)
            repeats = {place: self._repeat(failure, shards[place], nodes[place]) for place, failure in failures.items()}
            sent = [(place, c) for place, repeat in repeats.items() for c in (*repeat.preamble, command_at(place))]
            answers = await _send(purpose, [repeats[place].node for place, _ in sent], [c for _, c in sent], b"".join)
            for (place, _), answer in zip(sent, answers, strict=True):
                nodes[place], replies[place] = repeats[place].node, answer

    async def _reconnect(self, cut_off: dict[Node, RedisError], may_reconnect: bool) -> None:
        """One immediate repeat replaces a connection that died while idle, or that leads to a former primary."""
        self._stale = self.clustered
        for node, failure in cut_off.items():
            if isinstance(failure, ResponseError):
                node.reading.drop()
                node.writing.drop()
            if not may_reconnect or isinstance(failure, TimeoutError):
                raise failure
        if self.clustered:
            await self._find_owners()

    def _repeat(self, failure: RedisError, shard: bytes | None, node: Node) -> _Repeat:
        code = _code(failure)
        if code in ("ASK", "MOVED") and shard:
            host, _, port = str(failure).split()[2].rpartition(":")
            node = self._node_at(host or node.host, int(port))
            if code == "MOVED":
                self._owners[shard] = node
            return _Repeat(node, [_ASKING] * (code == "ASK"))
        if code == "NOSCRIPT":
            return _Repeat(node, [self._load_script, *[_ASKING] * self.clustered])
        if code == "TRYAGAIN" or _is_cut_off(failure):
            return _Repeat(self._owners[shard] if shard else node, [])
        self._stale = self.clustered
        raise failure

    async def _find_owners(self) -> None:
        """The URL is always among those that are asked, since all the others may have new addresses."""
        self._stale = False
        for asked in sorted([self._seed, *self._by_address.values()], key=lambda node: not node.reading.is_open()):
            (ranges,) = await asked.reading.send(pack_command(("CLUSTER", "SLOTS")))
            if isinstance(ranges, list) and ranges:
                for first, last, (host, port, *_), *_ in ranges:
                    node = self._node_at(host.decode() if host else asked.host, port)
                    self._owners |= {shard: node for shard, slot in SLOTS.items() if first <= slot <= last}
                return
        self._stale = True

    def _node_at(self, host: str, port: int) -> Node:
        if (host, port) not in self._by_address:
            options = self._pool.connection_kwargs | {"host": host, "port": port}
            self._by_address[host, port] = Node(partial(self._pool.connection_class, **options), host)
        return self._by_address[host, port]

    async def close(self) -> None:
        for node in [self._seed, *self._by_address.values()]:
            await node.reading.close()
            await node.writing.close()
        if sentinels := getattr(self._pool, "sentinel_manager", None):
            for sentinel in sentinels.sentinels:
                await sentinel.aclose()


async def _send(purpose: Purpose, nodes: Sequence[Node], items: Sequence[bytes], pack: Pack) -> list[Any]:
    grouped = defaultdict(list)
    for node, item in zip(nodes, items, strict=True):
        grouped[node].append(item)
    sent = {node: getattr(node, purpose).send(pack(own), len(own)) for node, own in grouped.items()}
    replies = {node: iter(await future) for node, future in sent.items()}
    return list(map(next, map(replies.__getitem__, nodes)))


def _code(failure: RedisError) -> str:
    return str(failure).partition(" ")[0]


def _is_cut_off(failure: RedisError) -> bool:
    return isinstance(failure, ConnectionError | TimeoutError) or _code(failure) == "READONLY"


def _options() -> dict[str, Any]:
    return _OPTIONS | {"socket_timeout": TIMEOUT_SECONDS}


def _sentinel_pool(url: str) -> Any:
    """Each Sentinel is tried with the URL's password, and then without."""
    parts = urlsplit(url)
    credentials, at, hosts = parts.netloc.rpartition("@")
    scheme = parts.scheme.removesuffix("+sentinel")
    options: dict[str, Any] = {**_options(), **parse_url(f"{scheme}://{credentials}{at}primary?{parts.query}")}
    del options["host"]
    options["ssl"] = options.pop("connection_class", None) is not None
    addresses = [(host, int(port)) for host, port in (address.rsplit(":", 1) for address in hosts.split(","))]
    watching = options | {"db": 0, "retry": Retry(NoBackoff(), 1, (ConnectionError,))}
    group: Any = Sentinel(addresses, sentinel_kwargs=watching, **options)
    if options.get("password"):
        group.sentinels += Sentinel(
            addresses, sentinel_kwargs=watching | {"username": None, "password": None}
        ).sentinels
    return group.master_for(parts.path.strip("/")).connection_pool

"""The store goes on through what happens to Redis: half-moved slots, failovers and new addresses."""

import asyncio

import pytest
from hiredis import pack_command

from clickprior.errors import InputError, Unavailable
from clickprior.store import names, with_store
from clickprior.store.base import ANYTHING, Append, CompareAndSet
from clickprior.store.redis import RedisStore
from clickprior.store.redis_arguments import command, commands
from tests.conftest import settings_in
from tests.support.processes import Redis, free_port, wait_until
from tests.support.proxy import Proxy

A, B, C = names.Generation("abcdef").records([64, 128, 192])  # in the first shard
SLOT = names.SLOTS[names.shard_of(A)]
on_cluster = pytest.mark.parametrize("any_store", ["cluster"], indirect=True)


def put(store, *wanted):
    return store.commit([CompareAndSet(name, ANYTHING, name) for name in wanted])


def test_arguments_are_framed_as_hiredis_frames_them():
    flat = (*(b"\x90" * size for size in (0, 1, 255, 256, 70_000)), *(0, 9, 10, 127, 128, 256, 2**16, 2**32, 2**62))
    assert command((flat[0], [flat[1:4], ()], [flat[4:], [7] * 70_000]), 70_014) == pack_command(flat + (7,) * 70_000)
    assert commands(b"GET", flat[:5]) == b"".join(pack_command((b"GET", name)) for name in flat[:5])


@on_cluster
def test_a_half_moved_slot_is_read_and_a_write_waits_for_it(any_store, shared_cluster):
    source, target = shared_cluster[:2]

    def begin(source, target):
        target.client.execute_command("CLUSTER SETSLOT", SLOT, "IMPORTING", source.client.cluster("myid"))
        source.client.execute_command("CLUSTER SETSLOT", SLOT, "MIGRATING", target.client.cluster("myid"))

    def move(source, target, *moved):
        source.client.execute_command("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *moved)

    def finish(source, target):
        move(source, target, A, B, C)
        for node in (target, *shared_cluster):
            node.client.execute_command("CLUSTER SETSLOT", SLOT, "NODE", target.client.cluster("myid"))

    async def check(store):
        await put(store, A, B)
        begin(source, target)
        try:
            move(source, target, A)
            assert await store.read([A, B, C]) == [A, B, None]
            target.client.script_flush()
            await store.commit([], [Append(A, b"1")])
            with pytest.raises(Unavailable, match="TRYAGAIN"):
                await put(store, A, B)
            waiting = asyncio.create_task(store.commit([], [Append(A, b"2"), Append(B, b"2")]))
            await asyncio.sleep(0.02)
        finally:
            finish(source, target)
        try:
            await waiting
            assert await store.read([A, B]) == [A + b"12", B + b"2"]
        finally:
            begin(target, source)
            finish(target, source)

    with_store(any_store, check)


@on_cluster
def test_nodes_are_found_at_new_addresses(any_store, shared_cluster):
    async def check(store):
        node = shared_cluster[0]
        with Proxy(node.port) as proxy:
            node.client.config_set("cluster-announce-port", proxy.url.rpartition(":")[2])
            try:
                await put(store, A)
            finally:
                node.client.config_set("cluster-announce-port", 0)
        for each in shared_cluster:
            wait_until(lambda each=each: each.client.execute_command("CLUSTER", "SLOTS")[0][2][1] == node.port)
        node.client.client_kill_filter(_type="normal", skipme=True)
        assert await store.read([A]) == [A]

    with_store(any_store, check)


def test_writes_follow_a_failover_behind_one_address(tmp_path):
    async def check(store):
        await put(store, A)
        assert await store.read([B]) == [None]
        old.client.replicaof("127.0.0.1", free_port())
        with pytest.raises(Unavailable, match="READONLY"):
            await put(store, B)
        proxy.target = new.port
        await put(store, B)
        assert await store.read([B]) == [B] == [new.client.get(B)]

    with Redis(tmp_path) as old, Redis(tmp_path) as new, Proxy(old.port) as proxy:
        with_store(settings_in(tmp_path, proxy.url), check)


def test_sentinels_without_a_password_front_a_primary_with_one(tmp_path):
    with Redis(tmp_path, "--requirepass", "secret") as primary:
        watch = f"sentinel monitor counts 127.0.0.1 {primary.port} 1\nsentinel auth-pass counts secret\n"
        (tmp_path / "sentinel.conf").write_text(watch)
        with Redis(tmp_path, "--sentinel", config=[tmp_path / "sentinel.conf"]) as sentinel:
            url = f"redis+sentinel://:secret@127.0.0.1:{sentinel.port}/counts?db=2"
            with_store(settings_in(tmp_path, url), lambda store: put(store, A))
        direct = settings_in(tmp_path, f"redis://:secret@127.0.0.1:{primary.port}/2")
        assert with_store(direct, lambda store: store.read([A])) == [A]
        for wrong in ("", ":wrong@"):
            with pytest.raises(Unavailable, match="refused the password"):
                with_store(settings_in(tmp_path, f"redis://{wrong}127.0.0.1:{primary.port}"), lambda s: s.read([A]))


def test_an_unknown_option_in_the_url_is_refused():
    with pytest.raises(InputError, match="--redis-url"):
        RedisStore("redis://127.0.0.1:1?unknown=1")

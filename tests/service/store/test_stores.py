"""One suite for every store."""

import asyncio

import pytest

from clickprior.errors import InputError
from clickprior.store import names, with_store
from clickprior.store.base import ANYTHING, SEALED, Append, CompareAndSet, Splice
from clickprior.store.metadata import amend

GENERATION = names.Generation("abcdef")
A, B, C, D, E = GENERATION.records([64, 128, 192, 256, 320])  # in one shard


def test_reads_come_back_in_order(any_store):
    spread = GENERATION.records(range(1, 300))

    async def check(store):
        assert await store.commit([CompareAndSet(name, ANYTHING, b"\0" + name) for name in spread[::2]]) == set()
        assert await store.read(spread + spread[:1]) == [None if n % 2 else b"\0" + v for n, v in enumerate(spread)] + [
            b"\0" + spread[0]
        ]
        assert await store.read([]) == []

    with_store(any_store, check)


def test_a_failed_claim_writes_nothing(any_store):
    async def check(store):
        assert await store.commit([CompareAndSet(A, b"", b"1")], [Append(C, b"x")]) == set()
        assert await store.commit([CompareAndSet(B, b"", b"1"), CompareAndSet(A, b"", b"2")], [Append(C, b"y")]) == {
            A,
            B,
        }
        assert await store.commit([CompareAndSet(A, b"1", b"3")], [Append(C, b"z")]) == set()
        assert await store.read([A, B, C]) == [b"3", None, b"xz"]

    with_store(any_store, check)


def test_merging_keeps_what_others_appended(any_store):
    async def check(store):
        for append, expected in [
            (Append(A, b"ab"), b"ab"),
            (Append(A, b"c", b"ab", b"M"), b"M"),
            (Append(A, b"d"), b"Md"),
            (Append(A, b"e", b"M", b"N"), b"Nd"),
            (Append(A, b"f", b"M", b"O"), b"Ndf"),
        ]:
            await store.commit([], [append])
            assert await store.read([A]) == [expected]

    with_store(any_store, check)


def test_a_splice_conflicts_only_over_its_own_entry(any_store):
    one, two = b"mark one", b"mark two"

    async def check(store):
        async def made(*changes, bucket_bytes=0):
            return not await store.commit([Splice(A, seen, entry, 60, bucket_bytes) for seen, entry in changes])

        assert not await made((b"", one), bucket_bytes=5)
        assert await made((b"", one + b"1")) and await made((b"", two + b"1"), (one + b"1", one + b"22"))
        assert not await made((two + b"1", two + b"2"), (b"", one)) and not await made((one + b"1", one + b"3"))
        assert await store.read([A]) == [one + b"22" + two + b"1"]
        await store.commit([CompareAndSet(A, ANYTHING, SEALED)])
        assert not await made((b"", one))

    with_store(any_store, check)


def test_an_empty_value_deletes(any_store):
    async def check(store):
        await store.commit([CompareAndSet(A, b"", b"1"), CompareAndSet(B, b"", b"1")])
        assert await store.commit([CompareAndSet(A, b"2", b"")]) == {A}
        assert await store.commit([CompareAndSet(A, b"1", b""), CompareAndSet(C, ANYTHING, b"")]) == set()
        assert await store.read([A, B, C]) == [None, b"1", None]
        assert await scanned(store, b"") == {B}

    with_store(any_store, check)


async def scanned(store, start):
    return {name async for batch in store.scan(start) for name in batch}


def test_a_scan_finds_the_names_that_begin_so_in_every_shard(any_store, monkeypatch):
    for module in ("redis", "sqlite"):
        monkeypatch.setattr(f"clickprior.store.{module}._NAMES_PER_SCAN", 3)
    ads, odd = {names.ad(str(number)) for number in range(400)}, names.ad("[*]\\?é")
    others = {*GENERATION.routes(["}a"]), names.METADATA, *GENERATION.records([2**64 - 1])}

    async def check(store):
        await store.commit([CompareAndSet(name, b"", b"1") for name in [*ads, odd, *others]])
        assert await scanned(store, b"a") == {*ads, odd}
        assert await scanned(store, b"a[*]\\?") == {odd}
        assert await scanned(store, b"gabcdefn\xff") == set(GENERATION.records([2**64 - 1]))
        assert await scanned(store, b"") == {*ads, odd, *others}

    with_store(any_store, check)


def test_values_expire(any_store):
    async def check(store):
        await store.commit(
            [CompareAndSet(A, b"", b"1", 1), CompareAndSet(B, b"", b"1")], [Append(C, b"x", ttl_seconds=1)]
        )
        for ttl_seconds in (1, 60, 1):  # a bucket lasts as long as any of its entries
            await store.commit([Splice(D, b"", b"%08d" % len((await store.read([D]))[0] or b""), ttl_seconds, 0)])
        await store.commit([Splice(E, b"", b"12345678", 1, 0)])
        await asyncio.sleep(1.2)
        assert list(map(bool, await store.read([D, E]))) == [True, False]
        assert await store.read([A, B, C]) == [None, b"1", None]

    with_store(any_store, check)


def test_a_store_of_a_newer_format_is_refused(any_store):
    with_store(any_store, lambda store: store.commit([CompareAndSet(names.METADATA, b"", b'{"format_version": 3}')]))
    with pytest.raises(InputError, match="format 3"):
        with_store(any_store, amend)

"""Who may call what."""

import hmac
from collections.abc import Mapping
from enum import Enum, auto
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import HTTPException

from clickprior.settings import Settings

_CHALLENGE = {"WWW-Authenticate": "Bearer"}


class Access(Enum):
    """The least that a route's caller must hold."""

    PUBLIC = auto()
    SCORING_KEY = auto()  # the API key will do too
    API_KEY = auto()


class Keys:
    """The service's keys. Without any, it refuses web pages from other origins, and on loopback foreign hosts."""

    def __init__(self, settings: Settings) -> None:
        self._api_key = (settings.api_key or "").encode()
        self._scoring_key = (settings.scoring_key or "").encode()
        self._own_host = settings.host.lower()
        self._is_local = not settings.is_guarded  # `serve` allows that on loopback alone

    def check(self, headers: Mapping[bytes, bytes], needed: Access) -> None:
        if self._is_local and not _is_own_host(headers.get(b"host", b"localhost"), self._own_host):
            raise HTTPException(403, "The Host is foreign. Behind a proxy, set a key or pass --no-api-key.")
        if needed is Access.PUBLIC:
            return
        if self._api_key or self._scoring_key:
            self._check_key(headers.get(b"authorization", b""), needed)
        elif b"origin" in headers and not _is_own_page(headers[b"origin"], headers.get(b"host", b"")):
            raise HTTPException(403, "A web page from another origin may not call this service.")

    def _check_key(self, authorization: bytes, needed: Access) -> None:
        scheme, _, given = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise HTTPException(401, "Send a key as `Authorization: Bearer KEY`.", _CHALLENGE)
        if _matches(given, self._api_key):
            return
        if not _matches(given, self._scoring_key):
            raise HTTPException(401, "The key is wrong.", _CHALLENGE)
        if needed is not Access.SCORING_KEY:
            raise HTTPException(403, "A scoring key cannot write. Use the API key.")


def _matches(given: bytes, key: bytes) -> bool:
    return bool(key) and hmac.compare_digest(given.strip(), key)


def _is_own_page(origin: bytes, host: bytes) -> bool:
    return origin.partition(b"://")[2] == host and _is_own_host(host, "localhost")


@lru_cache(16)
def _is_own_host(host: bytes, own_name: str) -> bool:
    """A stranger can point a domain at this address, so only an address or a name of ours is proof."""
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
        return name in ("localhost", own_name) or bool(ip_address(name))
    except ValueError:
        return False

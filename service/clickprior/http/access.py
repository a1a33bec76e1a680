"""Who may call what."""

import hmac
from collections.abc import Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

from fastapi import HTTPException

from clickprior.settings import Settings

_CHALLENGE = {"WWW-Authenticate": "Bearer"}


class Access:
    def __init__(self, settings: Settings) -> None:
        self._api_key, self._scoring_key = (key and key.encode() for key in (settings.api_key, settings.scoring_key))

    def check(self, headers: Mapping[bytes, bytes], writes: bool) -> None:
        if self._api_key or self._scoring_key:
            self._check_key(headers.get(b"authorization", b""), writes)
        elif b"origin" in headers and not _is_own_page(headers[b"origin"], headers.get(b"host", b"")):
            raise HTTPException(403, "A web page from another origin may not call this service.")

    def _check_key(self, authorization: bytes, writes: bool) -> None:
        scheme, _, given = authorization.partition(b" ")
        full, scoring = (
            bool(key) and hmac.compare_digest(given.strip(), key or b"") for key in (self._api_key, self._scoring_key)
        )
        if scheme.lower() != b"bearer":
            raise HTTPException(401, "Send a key as `Authorization: Bearer KEY`.", _CHALLENGE)
        if not (full or scoring):
            raise HTTPException(401, "The key is wrong.", _CHALLENGE)
        if writes and not full:
            raise HTTPException(403, "A scoring key cannot write. Use the API key.")


def _is_own_page(origin: bytes, host: bytes) -> bool:
    """A stranger can point a domain at this address, so only an address or `localhost` proves the page is ours."""
    try:
        parts = urlsplit(origin.decode())
        return parts.netloc.encode() == host and (
            parts.hostname == "localhost" or bool(ip_address(parts.hostname or ""))
        )
    except ValueError:
        return False

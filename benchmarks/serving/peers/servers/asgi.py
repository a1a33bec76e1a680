"""The least that serves a function over HTTP in Python: uvicorn, uvloop and httptools, with no framework."""

import os
from collections.abc import Awaitable, Callable

import scorer
import uvicorn


def serve(routes: dict[str, Callable[[bytes], Awaitable[bytes]]]) -> None:
    async def app(scope, receive, send) -> None:
        message = await receive()
        body = message["body"]
        while message["more_body"]:
            message = await receive()
            body += message["body"]
        reply = await routes[scope["path"]](body)
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(reply))]})
        await send({"type": "http.response.body", "body": reply})

    quiet = {"access_log": False, "server_header": False, "date_header": False, "proxy_headers": False}
    port = int(os.environ["PEER_PORT"])
    uvicorn.run(app, host=scorer.HOST, port=port, loop="uvloop", http="httptools", lifespan="off", ws="none", **quiet)

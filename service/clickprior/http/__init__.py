"""HTTP: the only layer that knows status codes.

`app` declares the routes, and `route` takes a request through `access`, `uploads` and `admission` to its handler.
`server` starts the workers, which share their `metrics` on a `board` and write `logs`.
`pages` serves what a browser shows, from `static`.

May import: `events`, `models`, `scoring`, `service`, `store`, `fastapi`, `starlette`.
"""

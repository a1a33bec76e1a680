"""HTTP: the only layer that knows status codes.

`app` declares the routes, and `route` takes a request through `access` and `admission` to its handler. `server` starts
the workers, and `metrics` and `logs` report on them. `pages` serves what a browser shows, from `static`.

May import: `events`, `models`, `scoring`, `service`, `store`, `fastapi`, `starlette`.
"""

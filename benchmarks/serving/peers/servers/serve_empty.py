"""The floor: a FastAPI route that receives a request and does nothing with it."""

import os

import scorer
import uvicorn
from fastapi import FastAPI, Request, Response

app = FastAPI()


@app.post("/score")
async def score(request: Request) -> Response:
    await request.body()
    return Response(b"[]", media_type="application/json")


if __name__ == "__main__":
    port = int(os.environ["PEER_PORT"])
    uvicorn.run(app, host=scorer.HOST, port=port, loop="uvloop", http="httptools", access_log=False)

"""What the explorer answers: its page, a panel by name, and the console's queries."""

import asyncio
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

import pydantic
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from attnwh.explorer import console, pages
from attnwh.explorer.panels import card, gallery, grids, runs, schema, search, sequence
from attnwh.explorer.readers import Readers
from attnwh.support import AttnwhError, Row
from attnwh.support.validation import explained

POLL = 0.05  # seconds
LISTED: list[Callable[..., Row]] = [
    *(runs.runs, runs.holdings, runs.findings),
    *(grids.listing, grids.groups, grids.grid, grids.layers, grids.between_runs, grids.between_groups),
    *(card.card, card.tokens, card.similar, card.head_examples),
    *(search.search, search.labels, sequence.sequence, sequence.focus, sequence.window, sequence.overview),
    *(gallery.figures, gallery.drawn, schema.relations, schema.columns),
]
PANELS = {panel.__name__: panel for panel in LISTED}


class Asked(pydantic.BaseModel):
    query: str = pydantic.Field(max_length=1_000_000)
    shape: console.Shape = "table"


def application(readers: Readers) -> Starlette:
    def page(request: Request) -> Response:
        data = {"warehouse": readers.folder.catalog.name, "db": readers.folder.db_flag, "seconds": console.SECONDS}
        return HTMLResponse(pages.render("explorer/app", "attnwh", data, served=True))

    def state(request: Request) -> Response:
        return JSONResponse(readers.state())

    def panel(request: Request) -> Response:
        if not (answer := PANELS.get(request.path_params["name"])):
            return JSONResponse({"error": "There is no such panel. Reload the page."}, 404)
        if answer is runs.runs and not readers.exists():
            return JSONResponse({"rows": []})
        given: dict[str, Any] = {name: value for name, value in request.query_params.items() if name != "token"}
        with readers.reader(*(given[name] for name in ("run", "other") if name in given)) as reader, explained(str):
            found = pydantic.validate_call(partial(answer, reader))(**given)
            return Response(pages.as_json(found), media_type="application/json")

    async def sql(request: Request) -> Response:
        try:
            asked = Asked.model_validate_json(await request.body())
        except pydantic.ValidationError as error:
            raise AttnwhError(f"The query cannot be read: {error.errors()[0]['msg']}.") from None
        return Response(await _watched(request, await run_in_threadpool(console.Console, readers.folder), asked))

    def refused(request: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, 400)

    routes = [Route("/", page), Route("/state", state), Route("/panels/{name}", panel)]
    return Starlette(routes=[*routes, Route("/sql", sql, methods=["POST"])], exception_handlers={AttnwhError: refused})


async def _watched(request: Request, opened: console.Console, asked: Asked) -> bytes:
    """The console's answer, unless its time runs out or the page stops waiting, as it does to cancel."""
    loop = asyncio.get_running_loop()
    work, deadline = loop.run_in_executor(None, opened.answer, asked.query, asked.shape), loop.time() + console.SECONDS
    with closing(opened):
        while not (await asyncio.wait([work], timeout=POLL))[0]:
            if loop.time() > deadline or request.app.state.stopping or await request.is_disconnected():
                while not work.done():  # an interrupt between two of DuckDB's steps is forgotten
                    opened.interrupt()
                    await asyncio.wait([work], timeout=POLL)
                work.exception()
                raise AttnwhError(f"The query was stopped after {console.SECONDS} seconds. {console.ELSEWHERE}")
        return work.result()

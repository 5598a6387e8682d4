"""The explorer's HTTP routes: its page, the warehouse's state, a panel by name, and the console's queries."""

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
from attnwh.explorer.panels.media.weights import mean_rows
from attnwh.explorer.session_pool import SessionPool
from attnwh.support import AttnwhError, Row
from attnwh.support.validation import explained

POLL = 0.05  # seconds between checks on a running query
PANEL_FUNCTIONS: list[Callable[..., Row]] = [
    *(runs.runs, runs.holdings, runs.findings),
    *(grids.listing, grids.groups, grids.grid, grids.layers, grids.between_runs, grids.between_groups),
    *(card.card, card.tokens, card.similar, card.head_examples),
    *(search.search, search.labels, sequence.sequence, sequence.focus, sequence.window, sequence.overview),
    mean_rows,
    *(gallery.figures, gallery.drawn, schema.relations, schema.columns),
]
PANELS = {panel.__name__: panel for panel in PANEL_FUNCTIONS}


class ConsoleRequest(pydantic.BaseModel):
    query: str = pydantic.Field(max_length=1_000_000)
    shape: console.Shape = "table"


def application(pool: SessionPool) -> Starlette:
    def page(request: Request) -> Response:
        data = {"warehouse": pool.folder.catalog.name, "db": pool.folder.db_flag, "seconds": console.SECONDS}
        return HTMLResponse(pages.render("explorer/app", "attnwh", data, served=True))

    def state(request: Request) -> Response:
        return JSONResponse(pool.state())

    def panel(request: Request) -> Response:
        function = PANELS.get(request.path_params["name"])
        if not function:
            return JSONResponse({"error": "There is no such panel. Reload the page."}, 404)
        if function is runs.runs and not pool.exists():
            return JSONResponse({"rows": []})
        parameters: dict[str, Any] = {name: value for name, value in request.query_params.items() if name != "token"}
        run_names = [parameters[name] for name in ("run", "other") if name in parameters]
        with pool.reader(*run_names) as reader, explained(str):
            result = pydantic.validate_call(partial(function, reader))(**parameters)
            return Response(pages.as_json(result), media_type="application/json")

    async def sql(request: Request) -> Response:
        try:
            body = ConsoleRequest.model_validate_json(await request.body())
        except pydantic.ValidationError as error:
            raise AttnwhError(f"The query cannot be read: {error.errors()[0]['msg']}.") from None
        opened = await run_in_threadpool(console.Console, pool.folder)
        return Response(await _run_cancellable(request, opened, body))

    def error_response(request: Request, error: Exception) -> Response:
        return JSONResponse({"error": str(error)}, 400)

    routes = [Route("/", page), Route("/state", state), Route("/panels/{name}", panel)]
    return Starlette(
        routes=[*routes, Route("/sql", sql, methods=["POST"])], exception_handlers={AttnwhError: error_response}
    )


async def _run_cancellable(request: Request, opened: console.Console, body: ConsoleRequest) -> bytes:
    """Run a console query, and interrupt it on a timeout, at shutdown, or if the page disconnects (on Cancel)."""
    loop = asyncio.get_running_loop()
    work = loop.run_in_executor(None, opened.answer, body.query, body.shape)
    deadline = loop.time() + console.SECONDS
    with closing(opened):
        while not (await asyncio.wait([work], timeout=POLL))[0]:
            if loop.time() > deadline or request.app.state.stopping or await request.is_disconnected():
                while not work.done():  # DuckDB ignores an interrupt that arrives between two statements
                    opened.interrupt()
                    await asyncio.wait([work], timeout=POLL)
                work.exception()  # retrieve it, or asyncio logs it
                raise AttnwhError(f"The query was stopped after {console.SECONDS} seconds. {console.ELSEWHERE}")
        return work.result()

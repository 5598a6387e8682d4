"""Who gets an answer: only a browser on this machine, on the explorer's own page, that has the token."""

import secrets
from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = ("127.0.0.1", "localhost")  # on any port, so that a tunnel may have its own
HEADERS = [
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            await send({**message, "headers": message["headers"] + HEADERS} if "headers" in message else message)

        refusal = self._refusal(HTTPConnection(scope))
        await (PlainTextResponse(refusal, 403) if refusal else self.app)(scope, receive, with_headers)

    def _refusal(self, request: HTTPConnection) -> str | None:
        host = request.headers.get("host", "")
        name, _, port = host.partition(":")
        if name not in LOOPBACK or not (port or "80").isdecimal():  # a site may point its own name at this machine
            return "The explorer answers only at 127.0.0.1 and localhost."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "The explorer answers only its own page."
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self.token.encode()):
            return "The token is missing, or is that of an earlier start. Open the address that `attnwh ui` printed."
        return None

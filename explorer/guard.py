"""Access control: a request must come from this machine, from the explorer's own page, and with the token."""

import secrets
from dataclasses import dataclass

from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK = ("127.0.0.1", "localhost")  # any port is accepted, since an SSH tunnel may use a different one
HEADERS = [
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
]


@dataclass(frozen=True)
class Guard:
    """ASGI middleware that refuses all other requests with status 403, and adds HEADERS to every response."""

    app: ASGIApp
    token: str

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            await send({**message, "headers": message["headers"] + HEADERS} if "headers" in message else message)

        refusal = self._refusal(HTTPConnection(scope))
        handler = PlainTextResponse(refusal, 403) if refusal else self.app
        await handler(scope, receive, with_headers)

    def _refusal(self, request: HTTPConnection) -> str | None:
        host = request.headers.get("host", "")
        name, _, port = host.partition(":")
        # This stops DNS rebinding, in which another site makes its own name resolve to this machine.
        if name not in LOOPBACK or not (port or "80").isdecimal():
            return "The explorer answers only at 127.0.0.1 and localhost."
        if request.headers.get("origin", f"http://{host}") != f"http://{host}":
            return "The explorer answers only requests from its own page."
        if not secrets.compare_digest(request.query_params.get("token", "").encode(), self.token.encode()):
            return "The token is missing, or is from an earlier start. Open the address that `attnwh ui` printed."
        return None

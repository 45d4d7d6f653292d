"""What a request must pass before its body is read: the token, and a limit on its size."""

import secrets
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_TEXT_BYTES = 16_000_000  # Of JSON or sheets, which take many times their size to parse.
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def has_files(headers: Headers) -> bool:
    return headers.get("content-type", "").startswith("multipart/")


@dataclass
class Guard:
    """ASGI middleware. Every path but the `public` ones needs the token."""

    app: ASGIApp
    token: str
    public: set[str]
    most_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, received = Headers(scope=scope), 0
        most_bytes = self.most_bytes if has_files(headers) else min(self.most_bytes, MOST_TEXT_BYTES)
        too_large = f"This request may have {most_bytes / 1e6:,g} MB. Send fewer or smaller inputs."

        async def counting() -> Message:  # A body that is sent in chunks states no length.
            nonlocal received
            received += len((message := await receive()).get("body", b""))
            if received > most_bytes:
                raise HTTPException(413, too_large)
            return message

        async def marking(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        scheme, _, token = headers.get("authorization", "").partition(" ")
        known = secrets.compare_digest(token.encode(), self.token.encode()) and scheme.lower() == "bearer"
        answer = self.app
        if not known and scope["path"] not in self.public:
            cause = "The token is missing or wrong. Open the link that the server printed when it started."
            answer = JSONResponse({"detail": cause}, 401, {"WWW-Authenticate": "Bearer"})
        elif int(headers.get("content-length", 0)) > most_bytes:
            answer = JSONResponse({"detail": too_large}, 413)
        await answer(scope, counting, marking)

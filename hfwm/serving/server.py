"""Listens for the app, until it is told to stop or its model dies."""

import signal
import socket
import sys
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp


def listen(host: str, port: int) -> socket.socket:
    """Take the port now, so that one in use is reported before any model is loaded."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise OSError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None
    # Connections inherit this. Without it, each body would wait 40 ms for its header's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(app: ASGIApp, listener: socket.socket, has_failed: Callable[[], bool]) -> None:
    """Serve until a signal comes. Raise once `has_failed`, so that a supervisor can restart it."""

    async def stop_if_failed() -> None:
        server.should_exit |= has_failed()

    # The access log would hold query strings, in which a client may put a text.
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        ws="none",
        callback_notify=stop_if_failed,
        timeout_notify=5,
        timeout_graceful_shutdown=30,
    )
    server = uvicorn.Server(config)
    # uvicorn raises the signal again when it is done, which would skip Python's clean-up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    server.run([listener])
    if has_failed():
        raise RuntimeError("The model's process has died.")

"""Runs the server in a thread, on loopback."""

import threading
from contextlib import contextmanager

import httpx
import uvicorn

from hfwm.serving.access import Access
from hfwm.serving.app import build_app
from hfwm.serving.server import listen

TOKEN = "the-auditors-own-token"
TRUSTED = {"Authorization": f"Bearer {TOKEN}"}


@contextmanager
def serving(desk, chat=None, **rules):
    """A client for it."""
    app = build_app(desk, Access([TOKEN], **{"per_minute": 0} | rules), chat)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
    with listen("127.0.0.1", 0) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            with httpx.Client(base_url=address, timeout=120, trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()

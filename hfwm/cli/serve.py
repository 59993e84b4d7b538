"""`hfwm serve`: detection over HTTP and, with a model, a chat API that marks its answers."""

import atexit
import gc
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from typer import Option

from hfwm.cli import options
from hfwm.cli.streams import report
from hfwm.errors import require, require_extra

CHAT, DESK = "Chat", "Detection"


def serve(
    watermarks: Annotated[
        list[Path],
        Option("--watermark", "-w", help="The first marks. Repeat it for retired ones to detect."),
    ],
    model: Annotated[
        str | None, Option(help="Serve this model, by its name or folder.", rich_help_panel=CHAT)
    ] = None,
    batching: Annotated[
        bool, Option("--continuous-batching", help="Answer many at once.", rich_help_panel=CHAT)
    ] = False,
    cache_tokens: Annotated[
        int | None, Option(min=1, help="The size of the batching cache.", rich_help_panel=CHAT)
    ] = None,
    payload: Annotated[
        int | None, Option(help="The number that every answer carries.", rich_help_panel=CHAT)
    ] = None,
    allow_unmarked: Annotated[
        bool,
        Option("--allow-unmarked", help="Answer what cannot be marked.", rich_help_panel=CHAT),
    ] = False,
    tokenizer: Annotated[
        str | None, Option(help="If a watermark file names none.", rich_help_panel=DESK)
    ] = None,
    reader: Annotated[
        str | None, Option(help="A model to read with: stronger, and slow.", rich_help_panel=DESK)
    ] = None,
    fpr: Annotated[float, Option(help="The false-positive rate.", rich_help_panel=DESK)] = 1e-3,
    boilerplate: Annotated[
        list[Path] | None,
        Option(help="Unmarked texts, whose wording is not scored.", rich_help_panel=DESK),
    ] = None,
    signing_key: options.SigningKey = None,
    token_file: Annotated[
        Path | None, Option(help="Tokens for scores, one a line.", rich_help_panel=DESK)
    ] = None,
    rate_limit: Annotated[
        int, Option(min=0, help="Checks a minute for an outsider; 0 for any.", rich_help_panel=DESK)
    ] = 60,
    max_mb: Annotated[float, Option(min=0.001, max=200, help="The largest request.")] = 10,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    allow_host: Annotated[
        list[str] | None, Option(help="A name to answer under, such as a proxy's. Repeatable.")
    ] = None,
) -> None:
    """Serve detection with signed results and, with --model, a marked OpenAI-compatible API."""
    for module in ("fastapi", "uvicorn", "limits", "python_multipart", "openai", "accelerate"):
        require_extra("serve", module, "hfwm serve")
    require(
        model or not (batching or cache_tokens or allow_unmarked or payload is not None),
        "The options for chat need a --model.",
    )
    from hfwm.serving import access, server

    tokens = access.read_tokens(token_file) if token_file else ()
    with server.listen(host, port) as listener:
        from hfwm.cli.signed import open_desk
        from hfwm.serving.app import build_app

        address, port = listener.getsockname()[:2]
        hosts = [name.lower() for name in allow_host or ()]
        if hosts or ip_address(address).is_loopback:
            hosts += [*access.LOOPBACK_NAMES, address, host]
        desk = open_desk(watermarks, signing_key, tokenizer, reader, fpr, boilerplate, model)
        desk.check_texts(["The first check compiles some loops, which takes seconds. " * 9])

        chat, wm = None, desk.detector.watermarks[0]
        if model:
            from hfwm.serving.chat import ChatServer

            chat = ChatServer(wm, model, payload, batching, cache_tokens, allow_unmarked)
        app = build_app(desk, access.Access(tokens, rate_limit, int(max_mb * 1e6), hosts), chat)
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
        marking = f", and answers marked with key {wm.fingerprint} at {url}/v1" if chat else ""
        gc.freeze()  # or each full collection would walk through all of torch
        atexit.register(gc.unfreeze)  # or Triton would report its objects as leaks
        gc.set_threshold(700)  # Python's own, since a failed request's body can hang in a cycle
        report(f"Detection is at {url}/{marking}. Ctrl+C stops it.")
        server.run(app, listener, lambda: chat is not None and chat.engine.is_dead)

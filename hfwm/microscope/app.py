"""Serves the page, on loopback only and with nothing fetched from or sent to elsewhere."""

from functools import lru_cache
from importlib.resources import files
from inspect import signature
from typing import Any

from hfwm.errors import require_extra
from hfwm.loading import open_model, open_tokenizer
from hfwm.results.page import style
from hfwm.semantic.centroids import Centroids

MOST_VISITORS = 64


def open_microscope(
    model: Any = None,
    tokenizer: Any = None,
    *,
    centroids: Any = None,
    port: int | None = None,
    browser: bool = False,
) -> Any:
    """Start the microscope in the background. In a notebook it opens under the cell.

    `model` is a model or its name, and `centroids` are k-SemStamp's, or their file. It returns
    Gradio's page, which has `.local_url` and `.close()`.
    """
    require_extra("app", "gradio", "The microscope")
    import gradio as gr
    from starlette.middleware import Middleware
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    from hfwm.microscope.controls import MODELS, Controls
    from hfwm.microscope.wiring import wire

    model = MODELS[0] if model is None else model
    name = str(getattr(model, "name_or_path", model))
    if not name and tokenizer is None:
        raise ValueError("This model has no name to find its tokenizer by. Pass the tokenizer too.")
    name = name or type(model).__name__
    if centroids is not None and not isinstance(centroids, Centroids):
        centroids = Centroids.load(centroids)

    @lru_cache(maxsize=1)
    def opener(chosen: str) -> tuple[Any, Any]:
        own = (model, tokenizer or name) if chosen == name else (chosen, chosen)
        return open_model(own[0]), open_tokenizer(own[1])

    with gr.Blocks(title="hfwm microscope", analytics_enabled=False, fill_width=True) as page:
        wire(page, Controls(name), opener, centroids)
    # Gradio's run history would keep what was typed, keys included, in the browser's storage.
    newer = {"run_history": False} if "run_history" in signature(page.launch).parameters else {}
    # A foreign site can point its own name at 127.0.0.1, so other names are turned away.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    page.launch(
        server_name="127.0.0.1",
        server_port=port,
        share=False,
        inbrowser=browser,
        prevent_thread_lock=True,
        quiet=True,
        height=900,
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        css=style() + files(__package__).joinpath("app.css").read_text(encoding="utf-8"),
        footer_links=[],
        app_kwargs={"middleware": [hosts]},
        state_session_capacity=MOST_VISITORS,
        max_file_size=1,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        **newer,
    )
    return page

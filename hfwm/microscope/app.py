"""Serves the page with Gradio, on loopback only, and with nothing fetched from elsewhere."""

from collections.abc import Callable
from importlib.resources import files
from inspect import signature
from typing import TYPE_CHECKING

from hfwm.errors import require_extra
from hfwm.loading import ModelLike, TokenizerLike
from hfwm.microscope.server import Server
from hfwm.secrecy import PathLike
from hfwm.semantic.centroids import Centroids
from hfwm.views.rendering import style_sheet

if TYPE_CHECKING:
    import gradio


def open_microscope(
    model: ModelLike | None = None,
    tokenizer: TokenizerLike | None = None,
    *,
    centroids: Centroids | PathLike | None = None,
    port: int | None = None,
    browser: bool = False,
) -> "gradio.Blocks":
    """Start a page that shows each watermark at work, beside an unmarked answer.

    It runs in the background, and listens on 127.0.0.1 alone. In a notebook it opens under the
    cell. It offers every scheme that has been defined, your own among them.

    Args:
        model: The model that the page offers first, or its name. By default, a small chat model.
        tokenizer: Its tokenizer, or that one's name. By default, the one saved with it.
        centroids: For the schemes that take such, or their file.
        port: By default, the first free one from 7860.
        browser: Open the page in your browser.

    Returns:
        Gradio's app. Its `local_url` is the address, and its `close()` stops it.

    Raises:
        ImportError: If the extra "app" is not installed.
        ValueError: If the model has no name, and no tokenizer is given.

    Example:
        >>> from hfwm import open_microscope
        >>> microscope = open_microscope(model, tokenizer)  # doctest: +SKIP
        >>> microscope.close()  # doctest: +SKIP
    """
    require_extra("app", "gradio", "The microscope")
    import gradio as gr
    from starlette.middleware import Middleware
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    server = Server(model, tokenizer, centroids)
    methods: list[Callable[..., object]]
    methods = [server.open_page, server.redraw, server.edit_texts, server.make_file]
    with gr.Blocks(title="hfwm microscope", analytics_enabled=False, fill_width=True) as app:
        # One component holds the whole page. Gradio's events would write into the controls while
        # the visitor types in them, and can arrive in any order.
        gr.HTML(
            js_on_load=_asset("page.js"),
            server_functions=list(map(_as_function, methods)),
            apply_default_css=False,
        )
    # Gradio's run history would keep what was typed, keys included, in the browser's storage.
    newer = {"run_history": False} if "run_history" in signature(app.launch).parameters else {}
    # A foreign site can point its own name at 127.0.0.1, so other names are turned away.
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.launch(
        server_name="127.0.0.1",
        server_port=port,
        share=False,
        inbrowser=browser,
        prevent_thread_lock=True,
        quiet=True,
        height=900,
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
        # Not as css=, which Gradio rewrites, and so changes which of two rules wins.
        head=f"<style>{style_sheet()}{_asset('page.css')}</style>",
        footer_links=[],
        app_kwargs={"middleware": [hosts]},
        max_file_size=1,
        enable_monitoring=False,
        ssr_mode=False,
        mcp_server=False,
        **newer,
    )
    return app


def _as_function(method: Callable[..., object]) -> Callable[[object], object]:
    """Gradio marks each server function with an attribute, which a method cannot take."""

    def function(request: object) -> object:
        return method(request)

    function.__name__ = method.__name__
    return function


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")

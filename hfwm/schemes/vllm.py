"""To and from vLLM's `--watermark-config`. Its marks are our `Gumbel` and `TextSeal`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hfwm.errors import require
from hfwm.prf import philox
from hfwm.schemes.base import TokenScheme
from hfwm.schemes.gumbel import Gumbel
from hfwm.schemes.textseal import TextSeal
from hfwm.secrecy import write_secret

ALGORITHMS: dict[str, type[TokenScheme]] = {"gumbel": Gumbel, "dual_key_gumbel": TextSeal}
SHARED = ("context_width", "deduplicate_contexts", "alpha")
# These change what the server marks, but not how a mark is read.
SERVER_ONLY = ("deduplicate_contexts_max_history", "allow_target_only_watermarking", "enforce")


def read_config(config: Mapping[str, Any] | str, known: tuple[str, ...]) -> dict[str, Any]:
    """A server's settings, from a mapping or JSON text. Errors never quote a value."""
    if isinstance(config, str):
        try:
            config = json.loads(config)
        except ValueError:
            config = ""
    if not isinstance(config, Mapping):
        raise ValueError("The config must be a dict, or the text of a JSON object.")
    unknown = sorted(set(config) - set(known))
    require(not unknown, f"Unknown settings {unknown}. The known ones are {sorted(known)}.")
    return {name: value for name, value in config.items() if value is not None}


def from_vllm(config: Mapping[str, Any] | str) -> TokenScheme:
    """The watermark of a vLLM server, from its `--watermark-config`."""
    settings = read_config(config, ("key", "key_file", "algorithm", "prf", *SHARED, *SERVER_ONLY))
    require(("key" in settings) != ("key_file" in settings), "Give either key or key_file.")
    if "key_file" in settings:
        settings["key"] = Path(settings["key_file"]).read_text("utf-8-sig", "replace").strip()
    require(str(settings["key"]).isdecimal(), "A vLLM key is a decimal integer.")
    require(settings.get("prf", "philox") in ("philox", philox.NAME), 'prf must be "philox".')
    scheme = ALGORITHMS.get(settings.get("algorithm", "gumbel"))
    if scheme is None:
        raise ValueError(f"algorithm must be one of {list(ALGORITHMS)}.")
    parameters = {name: settings[name] for name in SHARED if name in settings}
    if scheme is Gumbel:
        parameters.pop("alpha", None)
    return scheme(settings["key"], **parameters)


def to_vllm(wm: TokenScheme, key_file: str | os.PathLike[str], overwrite: bool) -> dict[str, Any]:
    algorithm = next((name for name, scheme in ALGORITHMS.items() if type(wm) is scheme), None)
    require(algorithm, f"vLLM cannot reproduce {type(wm).__name__}, only Gumbel and TextSeal.")
    require(not wm.skip_between, "vLLM cannot reproduce skip_between. Leave it out.")
    path, content = Path(key_file).expanduser().resolve(), f"{wm.secret.reveal()}\n"
    if not (path.is_file() and path.read_bytes() == content.encode()):
        write_secret(path, content, overwrite=overwrite)
    shared = {name: value for name, value in wm.parameters.items() if name in SHARED}
    return {"algorithm": algorithm, "key_file": str(path), "prf": "philox", **shared}

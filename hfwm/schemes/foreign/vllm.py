"""vLLM's `--watermark-config`. Its marks are hfwm's `Gumbel` and `TextSeal`."""

from hfwm.errors import require
from hfwm.prf import philox
from hfwm.schemes.foreign.base import MAX_CONFIG_BYTES, ServerConfig, read_config
from hfwm.schemes.gumbel import Gumbel
from hfwm.schemes.textseal import TextSeal
from hfwm.schemes.token_scheme import SHARED_WITH_VLLM, TokenScheme
from hfwm.secrecy import read_file

ALGORITHMS = {scheme.vllm_algorithm: scheme for scheme in (Gumbel, TextSeal)}
# These change what the server marks, but not how a mark is read.
SERVER_ONLY = ("deduplicate_contexts_max_history", "allow_target_only_watermarking", "enforce")


def from_vllm(config: ServerConfig) -> TokenScheme:
    """Make the watermark that a vLLM server writes, to detect its text or to mark as it does.

    Args:
        config: The server's `--watermark-config`, as a dict, as JSON text or as a JSON file.

    Returns:
        A `Gumbel` or a `TextSeal`.

    Raises:
        ValueError: If the config has no key, or a setting that hfwm does not know.

    Example:
        >>> wm = hfwm.TextSeal(hfwm.new_key())
        >>> hfwm.from_vllm(wm.to_vllm("vllm.key")) == wm
        True
    """
    known = ("key", "key_file", "algorithm", "prf", *SHARED_WITH_VLLM, *SERVER_ONLY)
    settings = read_config(config, known)
    require(("key" in settings) != ("key_file" in settings), "Give either key or key_file.")
    key = str(settings.get("key"))
    if "key_file" in settings:
        content = read_file(str(settings["key_file"]), "a key file", MAX_CONFIG_BYTES)
        key = content.decode("utf-8-sig", "replace").strip()
    require(key.isascii() and key.isdecimal(), "A vLLM key is a decimal integer.")
    require(settings.get("prf", "philox") in ("philox", philox.NAME), 'prf must be "philox".')

    scheme = ALGORITHMS.get(str(settings.get("algorithm", "gumbel")))
    if scheme is None:
        raise ValueError(f"algorithm must be one of {list(ALGORITHMS)}.")
    names = set(SHARED_WITH_VLLM) & set(settings) & set(scheme.parameter_names())
    return scheme(key, **{name: settings[name] for name in names})  # type: ignore[arg-type]

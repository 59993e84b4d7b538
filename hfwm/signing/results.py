"""A result that anybody can check: a JWS over the verdict, and the hash of what it is about."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from jwt import PyJWK, PyJWS, PyJWTError
from pydantic import BaseModel, Field, ValidationError

from hfwm.errors import require
from hfwm.secrecy import Json, parse_json
from hfwm.signing.keys import ALGORITHM, SigningKeys

TYPE, VERSION = "hfwm-result", 1
_JWS = PyJWS([ALGORITHM])


class Claims(BaseModel):
    """What is signed. It has no score, and so can be shown to anybody."""

    version: int = VERSION
    verdict: Literal["watermarked", "not_detected", "inconclusive"]
    is_watermarked: bool
    explanation: str
    fpr: float = Field(description="The false-positive rate at which a text is flagged.")
    technique: str = Field(description="The watermarks that were looked for.")
    detector: str = Field(description="The name of whoever checked.")
    checked_at: str = Field(
        default_factory=lambda: datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        description="In UTC, by the detector's clock.",
    )
    sha256: str = Field(description="Of the file's bytes, or of the text in UTF-8.")
    read_as: str = Field(description="The format, which a file's name can have a part in choosing.")


class SignedResult(Claims):
    """The claims in the clear, beside their signed form."""

    jws: str = Field(description="A compact JWS with Ed25519, whose payload is the other fields.")


class NotVerifiedError(ValueError):
    """A result that is well formed, but must not be believed."""


class Signer:
    """Signs with the current key."""

    def __init__(self, keys: SigningKeys) -> None:
        self._key = PyJWK(keys.keys[0], ALGORITHM)
        self._header = {"typ": TYPE, "kid": keys.keys[0]["kid"]}

    def sign(self, claims: Claims) -> dict[str, Json]:
        """Return the fields of a `SignedResult`."""
        fields = claims.model_dump()
        jws = _JWS.encode(json.dumps(fields).encode(), self._key, ALGORITHM, self._header)
        return fields | {"jws": jws}


def verify(saved: str, keys: SigningKeys) -> Claims:
    """Check a saved result, or its JWS alone, and return what was signed.

    Raises:
        NotVerifiedError: If these keys did not sign it, or it has been changed.
        ValueError: If it is no signed result, or one of a newer version.
    """
    is_json = saved.lstrip().startswith("{")
    record = parse_json(saved, "one signed result") if is_json else {"jws": saved}
    # A JWS that was copied from a printed page has line breaks.
    jws = "".join(str(record.get("jws")).split())
    try:
        header = _JWS.get_unverified_header(jws)
    except (PyJWTError, ValueError):
        header = {}
    require(header.get("typ") == TYPE, "This is no signed result, or it is damaged.")
    key = next((key for key in keys.keys if key["kid"] == header.get("kid")), None)
    if key is None:
        raise NotVerifiedError("It was signed with a key that is not among these.")
    try:
        payload = _JWS.decode(jws, PyJWK(key, ALGORITHM), [ALGORITHM])
    except PyJWTError:
        raise NotVerifiedError("The signature is wrong: the result has been changed.") from None
    fields = parse_json(payload, "a signed result")
    require(fields.get("version") == VERSION, "This result needs a newer hfwm.")
    if changed := [name for name, value in fields.items() if record.get(name, value) != value]:
        raise NotVerifiedError(f"Its {changed[0]} is not the one that was signed.")
    try:
        return Claims.model_validate(fields)
    except ValidationError:
        raise ValueError("This is no signed result: a field is missing.") from None


def unsigned_fields(saved: str) -> list[str]:
    """What a saved result says beside its signed fields, such as scores or a payload."""
    record = parse_json(saved, "one signed result") if saved.lstrip().startswith("{") else {}
    return [name for name in record if name not in SignedResult.model_fields]


def hashes_of(content: bytes) -> Iterator[str]:
    """The file's hash, and then that of each text which an editor would have saved as this file."""
    yield hashlib.sha256(content).hexdigest()
    with suppress(UnicodeError):
        is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
        text = content.decode("utf-16" if is_wide else "utf-8-sig").replace("\r\n", "\n")
        for form in (text, text.removesuffix("\n"), text + "\n"):
            for line_end in ("\n", "\r\n"):
                yield hashlib.sha256(form.replace("\n", line_end).encode()).hexdigest()

"""Turns texts and files into signed results, for the server and for `hfwm detect --sign`."""

from collections.abc import Sequence
from typing import NamedTuple

from hfwm.detection.detector import Detector
from hfwm.files.formats import format_of_file
from hfwm.results.detection import Detection
from hfwm.secrecy import Json
from hfwm.signing.keys import SigningKeys
from hfwm.signing.results import Claims, Signer


class Finding(NamedTuple):
    """What anybody may see of a check, and what only the key's owner may."""

    signed: dict[str, Json]
    detection: Detection

    def detailed(self) -> dict[str, Json]:
        """The signed result with scores, passages and payloads, and vLLM's name for the count."""
        return (
            self.detection.to_dict() | {"num_scored_tokens": self.detection.n_scored} | self.signed
        )


class Desk:
    """Searches for passages, under every watermark of the detector, and signs the verdict."""

    def __init__(self, detector: Detector, keys: SigningKeys) -> None:
        self.detector, self.keys, self._signer = detector, keys, Signer(keys)
        # All of them, since the best match of an unmarked text would tell something of the keys.
        titles = dict.fromkeys(wm.title for wm in detector.watermarks)
        self._technique = f"Statistical text watermark: {', '.join(titles)}"

    def check_texts(self, texts: Sequence[str]) -> list[Finding]:
        """Check texts as they are."""
        return [
            self._sign(found, "text") for found in self.detector.detect_batch(texts, search=True)
        ]

    def check_file(self, data: bytes, name: str) -> Finding:
        """Check a document. A ValueError says why it cannot be read."""
        return self._sign(self.detector.detect_bytes(data, name), format_of_file(data, name))

    def _sign(self, detection: Detection, read_as: str) -> Finding:
        claims = Claims(
            verdict=detection.verdict,
            is_watermarked=detection.is_watermarked,
            explanation=detection.explanation,
            fpr=detection.fpr,
            technique=self._technique,
            detector=self.keys.name,
            sha256=detection.text_sha256,
            read_as=read_as,
        )
        return Finding(self._signer.sign(claims), detection)

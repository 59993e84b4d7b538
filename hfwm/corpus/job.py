"""What is done to each row. A job is a small recipe, which each worker opens once."""

import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any, ClassVar

from hfwm.corpus.formats import Record
from hfwm.corpus.rows import Row
from hfwm.version import __version__

# A Dask worker has several threads, and loading a model or seeding torch concerns them all.
LOCK = threading.RLock()


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    # The watermark files' contents, keys included.
    secrets: tuple[str, ...] = field(repr=False)
    runs_a_model: bool = True
    # Tells runs apart, since a name may lead to another model the next time.
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    columns: ClassVar[Mapping[str, str]]

    @abstractmethod
    def open(self) -> Any:
        """Load whatever `records` needs."""

    @abstractmethod
    def records(self, rows: list[Row]) -> list[Record]: ...

    @abstractmethod
    def is_full(self, rows: int, characters: int) -> bool:
        """Whether this much makes a batch."""

    def opened(self) -> Any:
        with LOCK:
            return _opened(self)

    def watermarks(self) -> list[Any]:
        from hfwm.schemes.watermark import from_json

        return [from_json(content) for content in self.secrets]

    def settings(self) -> list[Any]:
        """All that the results depend on. As secret as the key."""
        return [__version__, *(getattr(self, f.name) for f in fields(self) if f.name != "run")]


@lru_cache(maxsize=1)
def _opened(job: Job) -> Any:
    return job.open()

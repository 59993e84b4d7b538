"""The formats of results. Workers encode the batches, and those are joined when the run ends."""

import csv
import gzip
import io
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

import pyarrow as pa
from pyarrow.parquet import ParquetWriter

# The result for one row, by field.
Record = dict[str, object]
# The fields with which every result begins, and Arrow's names for their types.
PLACE_COLUMNS = {"file": "string", "row": "int64", "id": "string", "error": "string"}
WORDING = "wording"  # The field in which a row's tokens reach the second pass. It is not written.
ROW_GROUP_BYTES = 2**23
# A spreadsheet would run such text. One that has a ' already gets another, so that it reads back.
_FORMULA = re.compile(r"'*\s*[=+@-]")
_to_json = json.JSONEncoder(check_circular=False).encode


class ResultFormat(ABC):
    """A way to write results.

    Args:
        columns: The fields that follow `PLACE_COLUMNS`, with their types. In a table, a column
            `details` takes all the fields that have no column.
    """

    def __init__(self, columns: Mapping[str, str]) -> None:
        self.columns = {**PLACE_COLUMNS, **columns}

    @abstractmethod
    def encode(self, records: list[Record]) -> bytes:
        """Encode one batch, as bytes that can be laid end to end with those of the next."""

    def join(self, parts: Iterable[bytes], file: IO[bytes]) -> None:
        """Write the whole file. Each part is some encoded batches, and may be read repeatedly."""
        file.writelines(parts)

    def _by_column(self, records: list[Record]) -> dict[str, list[object]]:
        table = {name: [record.get(name) for record in records] for name in self.columns}
        if "details" in table:
            rest = ({k: v for k, v in record.items() if k not in table} for record in records)
            table["details"] = [fields or None for fields in rest]
        for name, arrow_type in self.columns.items():
            if arrow_type == "string":
                table[name] = list(map(_flatten, table[name]))
        return table


class JsonLines(ResultFormat):
    """One JSON object on each line."""

    def encode(self, records: list[Record]) -> bytes:
        """Encode every field of each record."""
        return "".join([_to_json(record) + "\n" for record in records]).encode()


class GzippedJsonLines(JsonLines):
    """JSON Lines, compressed."""

    def encode(self, records: list[Record]) -> bytes:
        """Compress the batch by itself. Joined gzip files are a gzip file."""
        return gzip.compress(super().encode(records), 6, mtime=0)


class Csv(ResultFormat):
    """CSV that a spreadsheet can open without running any text as a formula."""

    def encode(self, records: list[Record]) -> bytes:
        """Encode the rows, without a header."""
        text = io.StringIO()
        rows = zip(*self._by_column(records).values(), strict=True)
        csv.writer(text).writerows([map(_guard_formula, row) for row in rows])
        return text.getvalue().encode()

    def join(self, parts: Iterable[bytes], file: IO[bytes]) -> None:
        """Write the header first, with the byte-order mark that tells Excel it is UTF-8."""
        file.write(",".join(self.columns).encode("utf-8-sig") + b"\r\n")
        file.writelines(parts)

    @staticmethod
    def decode(cells: list[str]) -> list[str | None]:
        """Undo `encode` for one row. CSV has no null, but a bad row's empty cells were null."""
        is_bad = dict(zip(PLACE_COLUMNS, cells, strict=False)).get("error")
        texts = [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]
        return [None if is_bad and not text else text for text in texts]


class Parquet(ResultFormat):
    """Parquet, whose ids are integers if all were, and otherwise strings."""

    def encode(self, records: list[Record]) -> bytes:
        """Encode an Arrow batch with the ids in both types, since later ids decide the type."""
        table = self._by_column(records)
        ids = table["id"]
        table["id"] = [None if id_ is None else str(id_) for id_ in ids]
        table["integer_id"] = [i if type(i) is int and abs(i) < 2**63 else None for i in ids]
        return pa.record_batch(table, self._batch_schema()).serialize().to_pybytes()

    def join(self, parts: Iterable[bytes], file: IO[bytes]) -> None:
        """Choose the ids' type, and gather the batches into row groups."""
        integers = all(b["id"].null_count == b["integer_id"].null_count for b in self._read(parts))
        schema = pa.schema({**self.columns, "id": "int64" if integers else "string"}.items())
        names = ["integer_id" if name == "id" and integers else name for name in self.columns]
        with ParquetWriter(file, schema) as writer:
            group, size = [], 0
            for batch in self._read(parts):
                group.append(batch.select(names).rename_columns(schema.names))
                if (size := size + batch.nbytes) >= ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            writer.write_table(pa.Table.from_batches(group, schema))

    def _batch_schema(self) -> pa.Schema:
        return pa.schema([*self.columns.items(), ("integer_id", "int64")])

    def _read(self, parts: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        schema = self._batch_schema()
        for part in parts:
            for message in pa.ipc.MessageReader.open_stream(part):
                yield pa.ipc.read_record_batch(message, schema)


FORMATS: Mapping[str, type[ResultFormat]] = {
    ".jsonl": JsonLines,
    ".jsonl.gz": GzippedJsonLines,
    ".csv": Csv,
    ".parquet": Parquet,
}


def format_of(path: Path) -> type[ResultFormat]:
    """Choose the format by the file's name, or raise ValueError."""
    for suffix, format_class in FORMATS.items():
        if path.name.lower().endswith(suffix):
            return format_class
    raise ValueError(f"{path}: the output's name must end in one of {', '.join(FORMATS)}.")


def _flatten(value: object) -> object:
    if isinstance(value, str):
        # JSON can hold half of a surrogate pair, and UTF-8 cannot.
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    return _to_json(value) if isinstance(value, list | dict) else value


def _guard_formula(value: object) -> object:
    return "'" + value if isinstance(value, str) and _FORMULA.match(value) else value

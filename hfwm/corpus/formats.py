"""Result files. Workers encode batches, whose bytes need only be laid end to end."""

import csv
import gzip
import io
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Record = dict[str, Any]
# The fields with which every row begins.
PLACE = {"file": "string", "row": "int64", "id": "string", "error": "string"}
# A spreadsheet would run such text. One that has its own ' gets another, so that it reads back.
FORMULA = re.compile(r"'*\s*[=+@-]")
_encode = json.JSONEncoder(check_circular=False).encode


@dataclass(frozen=True)
class JsonLines:
    # The type of each column, by Arrow's name for it.
    columns: Mapping[str, str]

    def header(self) -> bytes:
        return b""

    def encode(self, records: list[Record]) -> bytes:
        return "".join([_encode(record) + "\n" for record in records]).encode()

    def finish(self, batches: Path) -> Path:
        """The finished file, given the header and all the batches."""
        return batches


class GzippedJsonLines(JsonLines):
    def encode(self, records: list[Record]) -> bytes:
        return gzip.compress(super().encode(records), 6, mtime=0)


class Csv(JsonLines):
    def header(self) -> bytes:
        # Excel takes a file for UTF-8 only if it begins with a byte-order mark.
        return ",".join(self.columns).encode("utf-8-sig") + b"\r\n"

    def encode(self, records: list[Record]) -> bytes:
        text = io.StringIO()
        rows = zip(*_by_column(records, self.columns).values(), strict=True)
        csv.writer(text).writerows([map(_no_formula, row) for row in rows])
        return text.getvalue().encode()

    @staticmethod
    def decode(cells: list[str]) -> list[str | None]:
        """A row as it was before `encode`. CSV has no null, but a bad row's empty cells were."""
        is_bad = dict(zip(PLACE, cells, strict=False)).get("error")
        texts = [cell[1:] if cell[:1] == "'" and FORMULA.match(cell) else cell for cell in cells]
        return [None if is_bad and not text else text for text in texts]


class Parquet(JsonLines):
    """A Parquet file cannot be added to, so until the end the batches form an Arrow stream."""

    ROW_GROUP_BYTES = 2**23

    def header(self) -> bytes:
        return self._schema().serialize().to_pybytes()

    def encode(self, records: list[Record]) -> bytes:
        import pyarrow as pa

        columns = _by_column(records, self.columns)
        ids = columns["id"]
        columns["id"] = [None if id_ is None else str(id_) for id_ in ids]
        columns["integer_id"] = [i if type(i) is int and abs(i) < 2**63 else None for i in ids]
        return pa.record_batch(columns, self._schema()).serialize().to_pybytes()

    def finish(self, batches: Path) -> Path:
        import pyarrow as pa
        from pyarrow.parquet import ParquetWriter

        with pa.ipc.open_stream(pa.OSFile(str(batches))) as stream:
            integers = all(b["id"].null_count == b["integer_id"].null_count for b in stream)
        types = {**self.columns, "id": "int64" if integers else "string"}
        schema, path = pa.schema(types.items()), batches.with_suffix(".parquet")
        names = ["integer_id" if name == "id" and integers else name for name in types]
        with pa.OSFile(str(batches)) as file, ParquetWriter(path, schema) as writer:
            group, size = [], 0
            for batch in pa.ipc.open_stream(file):
                group.append(batch.select(names).rename_columns(schema.names))
                if (size := size + batch.nbytes) >= self.ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, size = [], 0
            writer.write_table(pa.Table.from_batches(group, schema))
        return path

    def _schema(self) -> Any:
        import pyarrow as pa

        return pa.schema([*self.columns.items(), ("integer_id", "int64")])


FORMATS = {".jsonl": JsonLines, ".jsonl.gz": GzippedJsonLines, ".csv": Csv, ".parquet": Parquet}


def format_of(path: Path) -> type[JsonLines]:
    for suffix, kind in FORMATS.items():
        if path.name.lower().endswith(suffix):
            return kind
    raise ValueError(f"{path}: the output's name must end in one of {', '.join(FORMATS)}.")


def _by_column(records: list[Record], columns: Mapping[str, str]) -> dict[str, list[Any]]:
    """Flat values. The column `details`, if there is one, takes the fields that have none."""
    table = {name: [record.get(name) for record in records] for name in columns}
    if "details" in columns:
        rest = ({k: v for k, v in record.items() if k not in columns} for record in records)
        table["details"] = [fields or None for fields in rest]
    for name, kind in columns.items():
        if kind == "string":
            table[name] = list(map(_flat, table[name]))
    return table


def _flat(value: Any) -> Any:
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    return _encode(value) if isinstance(value, list | dict) else value


def _no_formula(value: Any) -> Any:
    return "'" + value if isinstance(value, str) and FORMULA.match(value) else value

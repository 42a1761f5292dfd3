"""Digests of a crawl's output. Each is a sum, so it ignores order and adds up across processes."""

import csv
import hashlib
import sqlite3
from contextlib import closing
from pathlib import Path


def of_text(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big")


def of_files(folder: Path) -> dict[str, int]:
    """The number of records in each feed and database, and their digest."""
    found = {}
    for file in folder.iterdir():
        records = _READERS[file.suffix](file)
        found[f"{file.name} records"] = len(records)
        found[f"{file.name} digest"] = sum(of_text(repr(record)) for record in records)
    return found


def _lines(file: Path) -> list:
    return file.read_bytes().splitlines(keepends=True)


def _csv_rows(file: Path) -> list:
    with file.open(encoding="utf-8", newline="") as text:
        rows = list(csv.reader(text))
    return [(rows[0], row) for row in rows[1:]]


def _table_rows(file: Path) -> list:
    with closing(sqlite3.connect(file)) as database:
        tables = database.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
        return [
            (schema, row)
            for name, schema in tables.fetchall()
            for row in database.execute(f'SELECT * FROM "{name}"')
        ]


_READERS = {".jsonl": _lines, ".csv": _csv_rows, ".sqlite": _table_rows}

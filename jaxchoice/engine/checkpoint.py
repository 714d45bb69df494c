"""A journal of finished work, so that a run that was killed can replay it and go on."""

from __future__ import annotations

import hashlib
import io
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any

import jax
import numpy as np

from jaxchoice.errors import DataError, SpecificationError

LARGEST = 2**24  # numbers in an entry; a pass that gives more is done again
_APPLICATION = 0x6A617863

_active: ContextVar[Journal | None] = ContextVar("journal", default=None)
current = _active.get


class Journal:
    """Lists of arrays by key. SQLite makes each entry whole or absent."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get(self, key: bytes) -> list[np.ndarray] | None:
        row = self._connection.execute("SELECT arrays FROM work WHERE key = ?", [key]).fetchone()
        return row and list(np.load(io.BytesIO(row[0]), allow_pickle=False).values())

    def put(self, key: bytes, arrays: Sequence[Any]) -> None:
        np.savez(content := io.BytesIO(), *arrays, allow_pickle=False)
        self._connection.execute("REPLACE INTO work VALUES (?, ?)", [key, content.getvalue()])


@contextmanager
def opened(path: Any) -> Iterator[Journal | None]:
    if path is None:
        yield None
        return
    if not isinstance(path, str | os.PathLike):
        raise SpecificationError(f"checkpoint must be the path of a file, not {path!r}.")
    name = os.path.abspath(os.path.expanduser(path))
    name += f".{jax.process_index()}" if jax.process_count() > 1 else ""
    try:
        with closing(sqlite3.connect(name, isolation_level=None)) as connection:
            (owner,) = connection.execute("PRAGMA application_id").fetchone()
            if owner != _APPLICATION and os.path.getsize(name):
                raise sqlite3.DatabaseError("it is some other file")
            connection.execute("PRAGMA synchronous = OFF")  # a kill cannot harm it even so
            connection.execute(f"PRAGMA application_id = {_APPLICATION}")
            connection.execute(
                "CREATE TABLE IF NOT EXISTS work (key BLOB PRIMARY KEY, arrays BLOB)"
            )
            yield Journal(connection)
    except sqlite3.Error as error:
        raise DataError(
            f"{name} cannot be used as a checkpoint ({error}). Name a new file, in a folder that "
            "exists and has room."
        ) from error


@contextmanager
def recording(path: Any) -> Iterator[None]:
    """Every pass over the data within this is stored, or replayed."""
    with opened(path) as journal:
        token = _active.set(journal)
        try:
            yield
        finally:
            _active.reset(token)


def digest(*values: Any) -> bytes:
    found = hashlib.sha1()
    for leaf in map(np.asarray, jax.tree.leaves(values)):
        found.update(f"{leaf.dtype}{leaf.shape}".encode() + leaf.tobytes())
    return found.digest()

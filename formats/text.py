"""Text files."""

import json
from typing import Any

import charset_normalizer

from skysift.formats import files
from skysift.schemas import limits
from skysift.schemas.errors import InputError, LimitError


def read_text(path: str, limit: int = limits.LABEL_FILE_BYTES) -> str:
    """UTF-8 or UTF-16, with or without a byte-order mark, or what Excel writes on Windows."""
    data = files.read(path, limit)
    encodings = ["utf_8", "utf_16", "cp1252"]
    readings = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=10)
    # Not the reading that looks most like prose: a table of numbers and names is none.
    text = min(readings, key=lambda reading: encodings.index(reading.encoding), default=None)
    if text is None:
        raise InputError(f"{path} is not text; save it as UTF-8.")
    return str(text)


def read_json(path: str, limit: int = limits.LABEL_FILE_BYTES) -> Any:
    """The file's value, or None if it is blank."""
    text = read_text(path, limit)
    try:
        return json.loads(text) if text.strip() else None
    except RecursionError as error:
        raise LimitError(f"{path} is nested too deeply.") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error

"""Turns whatever goes wrong in reading a file into one line that names it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from stillscan.errors import InputError


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error) if str(error).startswith(str(path)) else f"{path}: {error}") from error.__cause__
    except EOFError as error:
        raise InputError(f"{path}: the file is truncated") from error
    except MemoryError as error:
        raise InputError(f"{path}: there is not enough memory to read it") from error
    except Exception as error:
        # A parser's own message may quote the header, and so the patient's name.
        cause = getattr(error, "strerror", None) or "it is damaged or truncated, or not what its extension says"
        missing = getattr(error, "filename", None)
        where = f"{path}: {missing}" if missing and Path(missing) != path else path
        raise InputError(f"{where}: {cause}") from error

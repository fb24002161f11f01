"""The MovieLens ratings of GroupLens Research, which the user downloads. Their terms apply."""

import csv
import itertools
import os
import re
from pathlib import Path

import numpy as np
import scipy.io

from jaxclassic._base.errors import InputError
from jaxclassic.recommend.ratings import Ratings

# Each edition's ratings, with its titles.
_EDITIONS = {
    "u.data": "u.item",
    "ratings.dat": "movies.dat",
    "ratings.csv": "movies.csv",
    "ex8_movies.mat": "movie_ids.txt",
}
_FIELDS = (("userId", "i8"), ("movieId", "i8"), ("rating", "f8"), ("timestamp", "i8"))
_CSV_COLUMNS = tuple(name.lower() for name, _ in _FIELDS)
_SEPARATORS = ("::", "\t", ";", ",")


def load_movielens(path: str | os.PathLike[str]) -> tuple[Ratings, dict[int, str]]:
    """Read MovieLens ratings that you have downloaded, with the films' titles.

    It reads the 100k, 1M, 10M and CSV editions, and the course's ex8_movies.mat.

    Args:
        path: an unpacked folder, or a file of ratings in one, such as u1.base.

    Returns:
        `(ratings, titles)`: a `recommend.Ratings`, and a dict from film id to title. The dict is
        empty if the edition's file of titles is not beside the ratings.

    Raises:
        InputError: if a folder does not hold exactly one edition, or a line is malformed.
        OSError: if the file cannot be opened.

    Example:
        >>> import jaxclassic as jc
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = pathlib.Path(folder, "ratings.dat").write_text("1::7::4::0")
        ...     _ = pathlib.Path(folder, "movies.dat").write_text("7::Sabrina::Comedy")
        ...     ratings, titles = jc.datasets.load_movielens(folder)
        >>> ratings.values.tolist(), titles
        ([4.0], {7: 'Sabrina'})
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a folder or a file, not be a {type(path).__name__}.")
    file = Path(path)
    if file.is_dir():
        found = [file / name for name in _EDITIONS if (file / name).exists()]
        if len(found) != 1:
            raise InputError(
                f"{file} must hold one of {', '.join(_EDITIONS)}, and has {len(found)}."
            )
        (file,) = found
    edition = next((name for name in _EDITIONS if Path(name).suffix == file.suffix), "u.data")
    ratings = _read_matrix(file) if file.suffix == ".mat" else _read_rows(file)
    titles = file.with_name(_EDITIONS[edition])
    return ratings, _read_titles(titles, ratings) if titles.exists() else {}


def _read_matrix(file: Path) -> Ratings:
    arrays = scipy.io.loadmat(str(file))
    if not {"Y", "R"} <= set(arrays):
        raise InputError(f"{file} has no Y and R, as the course's ex8_movies.mat does.")
    items, users = (np.arange(1, count + 1) for count in arrays["Y"].shape)
    return Ratings.from_dense(arrays["Y"], arrays["R"], user_ids=users, item_ids=items)


def _read_rows(file: Path) -> Ratings:
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        lines = filter(_has_cells, text)
        first = next(lines, "")
        separator = next((mark for mark in _SEPARATORS if mark in first), None)
        names = [re.sub("[ _]", "", name.lower()) for name in _cells(first, separator)]
        headed = set(_CSV_COLUMNS[:3]) <= set(names)
        if headed:
            indices = [names.index(name) for name in _CSV_COLUMNS if name in names]
            first = next(lines, "")
        elif len(names) >= 3 and not any(names[4:]) and any(map(str.isdecimal, names)):
            indices = list(range(len(names)))[:4]
        else:
            raise InputError(
                f"{file} does not start as MovieLens ratings do, with a user, a film, a rating and "
                f"a time or with a header that names them, but with {first[:60]!r}."
            )
        if not first:
            raise InputError(f"{file} has no ratings.")
        # Every cell is given a field, so that a line with more or fewer is an error.
        fields = [(f"unused {position}", "U1") for position in range(len(names))]
        for position, field in zip(indices, _FIELDS, strict=False):
            fields[position] = field
        delimiter = separator
        if separator == "::":  # loadtxt takes one character, and so sees empty cells between
            gaps = [(f"gap {position}", "U1") for position in range(len(fields))]
            delimiter, fields = ":", [*itertools.chain(*zip(fields, gaps, strict=True))][:-1]
        try:
            rows = itertools.chain([first], lines)
            table = np.loadtxt(
                rows, fields, comments=None, delimiter=delimiter, quotechar='"', ndmin=1
            )
            np.asarray_chkfinite(table["rating"])
        except ValueError as error:
            problem = _first_bad_line(file, separator, headed, indices, len(names))
            raise InputError(f"In {file}, {problem or error}") from None
    times = table["timestamp"] if len(indices) == 4 else None
    return Ratings.from_triples(table["userId"], table["movieId"], table["rating"], times=times)


def _has_cells(line: str) -> bool:
    return bool(line.strip(" ,;\t\n")) and not line.startswith("# ")


def _cells(line: str, separator: str | None) -> list[str]:
    cells = (
        line.split(separator)
        if separator in (None, "::")
        else next(csv.reader([line], delimiter=separator or ","))
    )
    return [cell.strip(' "\n') for cell in cells]


def _first_bad_line(
    file: Path, separator: str | None, headed: bool, indices: list[int], width: int
) -> str | None:
    """What is wrong, by the line numbers of an editor. NumPy counts only the rows that it read."""
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        lines = ((number, line) for number, line in enumerate(text, 1) if _has_cells(line))
        for number, line in itertools.islice(lines, headed, None):
            cells = _cells(line, separator)
            if len(cells) != width:
                return f"line {number} has {len(cells)} cells, and the first row has {width}."
            for position, (name, dtype) in zip(indices, _FIELDS, strict=False):
                try:
                    np.asarray_chkfinite(np.dtype(dtype).type(cells[position]))
                except (ValueError, OverflowError):
                    wanted = "a number such as 3.5" if dtype == "f8" else "a whole number"
                    found = f"{cells[position]!r}, not {wanted}" if cells[position] else "empty"
                    return f"the {name} in line {number} is {found}. Mend the row, or delete it."
    return None


def _read_titles(file: Path, ratings: Ratings) -> dict[int, str]:
    # GroupLens moved from Latin-1 to UTF-8 with the 10M edition, which brought half stars too.
    modern = file.suffix == ".csv" or (file.suffix == ".dat" and (ratings.values % 1).any())
    try:
        lines = file.read_text("utf-8-sig" if modern else "latin-1").split("\n")
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not in UTF-8, as this edition is published: {error}") from None
    lines = [line for line in lines if line.strip(" ,")]
    if file.suffix == ".csv":
        header, *rows = list(csv.reader(lines)) or [[]]
        if [name.strip().lower() for name in header[:2]] != ["movieid", "title"]:
            raise InputError(f"{file} must start with the columns movieId and title, not {header}.")
    else:
        separator = {".item": "|", ".dat": "::", ".txt": " "}[file.suffix]
        rows = [line.split(separator, 1 if separator == " " else 2) for line in lines]
    for row in rows:
        if len(row) < 2 or not row[0].strip().isdecimal():
            raise InputError(f"{file} has a line without an id and a title: {row}.")
    return {int(row[0]): row[1].strip() for row in rows}

"""The MovieLens ratings of GroupLens Research, which the user downloads. Their terms apply."""

import csv
import itertools
import os
from pathlib import Path

import numpy as np
import scipy.io

from jaxclassic._core.errors import InputError
from jaxclassic.recommend.ratings import Ratings

# Each edition's ratings, with its titles.
_EDITIONS = {
    "u.data": "u.item",
    "ratings.dat": "movies.dat",
    "ratings.csv": "movies.csv",
    "ex8_movies.mat": "movie_ids.txt",
}
_CSV_COLUMNS = ("userid", "movieid", "rating", "timestamp")


def load_movielens(path: str | os.PathLike[str]) -> tuple[Ratings, dict[int, str]]:
    """`(ratings, titles)`: a `recommend.Ratings`, and a dict from film id to title.

    `path` is an unpacked folder, or a file of ratings in one (such as u1.base), of the 100k, 1M,
    10M or CSV editions or of the course's ex8_movies.mat. Titles are read from beside it.
    """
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
        lines = (line for line in text if line.strip(" ,\t\n"))
        first = next(lines, "")
        separator = next((mark for mark in ("::", ",") if mark in first), None)
        names = [name.strip(' "\n').lower() for name in first.split(separator)]
        if set(_CSV_COLUMNS[:3]) <= set(names):
            places, first = (
                [names.index(name) for name in _CSV_COLUMNS if name in names],
                next(lines, ""),
            )
        elif names and names[0].isdecimal() and len(names) in (3, 4):
            places = list(range(len(names)))
        else:
            raise InputError(
                f"{file} does not start as MovieLens ratings do, but with {first[:60]!r}."
            )
        if not first:
            raise InputError(f"{file} has no ratings.")
        if separator == "::":
            separator, places = ":", [2 * place for place in places]
        kinds = list(zip(_CSV_COLUMNS, ("i8", "i8", "f8", "i8")[: len(places)], strict=False))
        try:
            rows = itertools.chain([first], lines)
            table = np.loadtxt(
                rows, kinds, delimiter=separator, usecols=places, quotechar='"', ndmin=1
            )
        except ValueError as error:
            raise InputError(f"In {file}: {error}") from None
    times = table["timestamp"] if len(places) == 4 else None
    return Ratings.from_triples(table["userid"], table["movieid"], table["rating"], times=times)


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

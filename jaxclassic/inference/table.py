"""The table that `summary` gives, in a terminal, in a notebook and as a frame."""

import dataclasses
import html
import math
import textwrap
from typing import Any, Literal

import numpy as np
import scipy
from numpy.typing import NDArray

from jaxclassic._data import settings
from jaxclassic.inference.likelihoods import Floats


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A row for each coefficient, the bias first. What the data do not identify is NaN.

    Attributes:
        names: "bias", and the columns' names. With several classes or targets, each name begins
            with its own, as in "virginica: bias".
        estimates: each coefficient in the units of its column, of shape (coefficients,).
        standard_errors: their standard errors.
        degrees_of_freedom: of each one's t statistic; infinite where it is taken to be normal.
        title: the model, its rows and the kind of standard error.
        notes: sentences on the reference categories, and on what makes the inference doubtful.
        ratio_name: what `exp(estimates)` is, for a log or a logit link, and otherwise None.
        labels: the names as they are printed, where a blank category reads "plan=(blank)".
    """

    names: tuple[str, ...]
    estimates: Floats
    standard_errors: Floats
    degrees_of_freedom: Floats
    title: str
    notes: tuple[str, ...]
    ratio_name: str | None
    labels: tuple[str, ...]

    @property
    def statistics(self) -> Floats:
        """Each estimate in standard errors: its t or z."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.estimates / self.standard_errors

    @property
    def p_values(self) -> Floats:
        """The two-sided chance of so large a statistic, if the coefficient were 0."""
        return 2 * scipy.special.stdtr(self.degrees_of_freedom, -np.abs(self.statistics))

    def intervals(self, level: float = 0.95) -> NDArray[np.float64]:
        """Compute each coefficient's confidence interval.

        Args:
            level: the chance that such an interval holds the true coefficient.

        Returns:
            A row of (low, high) for each coefficient.

        Raises:
            InputError: if `level` is not between 0 and 1.
        """
        level = settings.number("level", level, high=1, strict=True, dtype=np.float64)
        quantile = scipy.special.stdtrit(self.degrees_of_freedom, (1 + level) / 2)
        return np.stack([self.estimates + s * quantile * self.standard_errors for s in (-1, 1)], 1)

    def to_frame(
        self, level: float = 0.95, backend: Literal["pandas", "polars", "pyarrow"] = "pandas"
    ) -> Any:
        """Convert the table to a data frame.

        Args:
            level: the confidence level of the intervals.
            backend: "pandas", whose index holds the names; or "polars" or "pyarrow", where they are
                the column "name".

        Returns:
            The columns estimate, standard_error, statistic, p_value, low and high. A log or a logit
            link adds ratio, ratio_low and ratio_high, which are the exponentials of three of those.

        Raises:
            InputError: if `level` is not between 0 and 1, or `backend` is none of these.
        """
        import narwhals.stable.v2 as nw

        library = settings.choice("backend", backend, ("pandas", "polars", "pyarrow"))
        columns = {"name": list(self.names), **self._columns(level)}
        frame = nw.from_dict(columns, backend=library).to_native()
        return frame.set_index("name") if backend == "pandas" else frame

    def __len__(self) -> int:
        return len(self.names)

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in cells
        ]
        notes = [textwrap.fill(_printable(note), max(len(lines[0]), 80)) for note in self.notes]
        return "\n".join([_printable(self.title), "", *lines, *[""] * bool(notes), *notes])

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            first, *rest = map(_html, cells)
            others = "".join(f"<{tag}>{cell}</{tag}>" for cell in rest)
            return f'<tr><th style="text-align:left">{first}</th>{others}</tr>'

        head, *body = self._cells()
        return (
            f"<table><caption>{_html(self.title)}</caption><thead>{row(head, 'th')}</thead>"
            f"<tbody>{''.join(row(cells, 'td') for cells in body)}</tbody></table>"
            + "".join(f"<p>{_html(note)}</p>" for note in self.notes)
        )

    def _columns(self, level: float) -> dict[str, Floats]:
        low, high = self.intervals(level).T
        columns = {
            "estimate": self.estimates, "standard_error": self.standard_errors,
            "statistic": self.statistics, "p_value": self.p_values, "low": low, "high": high,
        }  # fmt: skip
        if self.ratio_name is not None:
            with np.errstate(over="ignore"):
                ratios = np.exp([self.estimates, low, high])
            columns |= dict(zip(("ratio", "ratio_low", "ratio_high"), ratios, strict=True))
        return columns

    def _cells(self) -> list[list[str]]:
        statistic = "z" if np.isinf(self.degrees_of_freedom).all() else "t"
        head = ["", "estimate", "std. error", statistic, "p", "2.5%", "97.5%"]
        head += [self.ratio_name] if self.ratio_name else []
        rows = zip(self.labels, *self._columns(0.95).values(), strict=True)
        return [head, *([_printable(label), *_formatted(*numbers)] for label, *numbers in rows)]


def _formatted(
    estimate: float, error: float, statistic: float, p: float, low: float, high: float,
    *ratios: float,
) -> list[str]:  # fmt: skip
    cells = [
        _resolved(estimate, error, 8), f"{error:.3g}", f"{statistic:.2f}",
        "<1e-16" if p < 1e-16 else f"{p:.2g}", _resolved(low, error, 8), _resolved(high, error, 8),
        *(_resolved(ratio, abs(ratio - 1), 15) for ratio in ratios[:1]),
    ]  # fmt: skip
    return ["" if cell == "nan" else cell for cell in cells]


def _resolved(value: float, step: float, most: int) -> str:
    """With four digits, or up to `most` if it takes more to show two digits of `step`."""
    digits = 4
    if 0 < step < abs(value) < np.inf:
        digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(step)) + 2
    return f"{value:.{min(max(digits, 4), most)}g}"


def _printable(text: str) -> str:
    """A name may hold a line break, or a terminal's control codes."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _html(text: str) -> str:
    # A notebook would take what lies between two dollar signs for a formula.
    return html.escape(text).replace("$", "<span>$</span>")

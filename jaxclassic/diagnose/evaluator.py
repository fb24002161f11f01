"""Measuring fits on the rows that they were and were not fitted to."""

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxclassic._base.errors import DataWarning, InputError, warn
from jaxclassic._base.inputs import Features
from jaxclassic._data import frames, settings
from jaxclassic._data.subsets import count_rows
from jaxclassic._data.tables import as_array
from jaxclassic.diagnose.dataset import Indices, Weights, read_dataset, row_codes, without_columns
from jaxclassic.diagnose.fitting import Fit, checked_fit, require_function
from jaxclassic.diagnose.folds import Fold, Folds, hold_out, make_folds
from jaxclassic.diagnose.scoring import Predict, Prediction, Sample, Scorer, pool
from jaxclassic.diagnose.trials import Options, Trial, run_trials

_SCIKIT_LEARN_KEYWORDS = {"cv": "folds", "scoring": "metric", "random_state": "key"}

Examples = tuple[Features, ArrayLike]


class ValidationOptions(TypedDict, total=False):
    """How to measure. `cross_validate` describes each keyword."""

    metric: Callable[..., object] | str | None
    predict: Predict
    ideal: float | None
    folds: Folds | None
    validation: Examples | None
    groups: ArrayLike | str | None
    times: ArrayLike | str | None
    stratify: bool | ArrayLike | None
    sample_weight: ArrayLike | None
    key: settings.Key


class Results(NamedTuple):
    """Settings by folds, each setting's overall score, and the last one's validation rows."""

    train: NDArray[np.float64]
    validation: NDArray[np.float64]
    overall: NDArray[np.float64]
    last: Sample

    @property
    def pooled(self) -> NDArray[np.float64] | None:
        return self.overall if np.isnan(self.validation).any() else None


class _Set(NamedTuple):
    X: Features
    y: NDArray[Any]


class Evaluator:
    """A fit, its rows, their folds and a metric. `test` is a share of the rows, or other rows."""

    def __init__(
        self,
        fit: Fit,
        X: Features,
        y: ArrayLike,
        options: ValidationOptions,
        test: float | Examples | None = None,
    ) -> None:
        _require_known(options)
        require_function(fit)
        if y is None:
            raise InputError("y is missing: a metric compares predictions with it.")
        self._options, key, folds = options, options.get("key", 0), options.get("folds")
        groups, times = options.get("groups"), options.get("times")
        self._named = groups, times, folds
        data = read_dataset(
            X, y, options.get("sample_weight"),
            stratify=options.get("stratify"), groups=groups, times=times,
        )  # fmt: skip
        self.fit = checked_fit(fit, data.X, self._named)
        self._own, self._test_weight = self._read_set((data.X, data.y), "X"), data.weight
        share = None
        if test is not None and not isinstance(test, tuple | list):
            share = float(settings.number("test", test, high=1, strict=True, dtype=float))
        self._test = None if test is None or share else self._read_set(test, "test")
        self._validation, self._test_rows = None, None
        if (validation := options.get("validation")) is None:
            made = make_folds(5 if folds is None else folds, data, share, key)
            self.folds, data, self._test_rows = made
        elif folds is not None:
            raise InputError("Pass one of folds and validation.")
        else:
            self._validation, self.folds = self._read_set(validation, "validation"), [_NO_FOLD]
            _require_disjoint(X, validation[0], options, may_skip=share is not None)
            if share is not None:
                data, self._test_rows = hold_out(data, share, key)
        if isinstance(test, tuple | list):
            _require_disjoint(X, test[0], options, may_skip=True)
        self.data = data
        targets = [each.y for each in (self._own, self._validation, self._test) if each is not None]
        self.scorer = Scorer(options.get("metric"), options.get("predict"), targets)

    def run(self, trials: Sequence[Trial]) -> Results:
        """Trial i is of setting i // len(folds), and of fold i % len(folds)."""
        n_folds = len(self.folds)
        train, validation = np.empty((2, len(trials) // n_folds, n_folds))
        overall = np.empty(len(train))
        waiting: dict[int, dict[int, Sample]] = {}  # only until a setting has all its folds
        for number, predictions in self._predictions(trials):
            setting, fold = divmod(number, n_folds)
            own = Sample(self._own.y, self.scorer.prepare(predictions[0]), trials[number].weight())
            _require_rows(own)
            train[setting, fold] = self.scorer.measure_or_nan(own.take(own.weight > 0))
            samples = waiting.setdefault(setting, {})
            samples[fold] = (
                own._replace(weight=self.data.weight).take(self.folds[fold].validation)
                if self._validation is None
                else self._sample(self._validation, predictions[1])
            )
            if len(samples) == n_folds:
                held = [sample for _, sample in sorted(waiting.pop(setting).items())]
                validation[setting], overall[setting] = self.scorer.measure_folds(held)
                if setting == len(overall) - 1:
                    last = pool(held)
        if np.isnan(overall).all() and np.isnan(self.scorer.measure_pooled(last)):
            raise InputError(
                f"The metric, {self.title}, is undefined even on all the validation rows together, "
                f"as it is if they hold one value of y or no positive row. Choose another metric, "
                f"or other validation rows."
            )
        return Results(train, validation, overall, last)

    def refit(self, best: Options) -> tuple[Any, float | None]:
        """The model of all but the test rows, and its score on those."""
        model = self.fit(self._own.X, self.data.y, sample_weight=self.data.weight, **best)
        if self._test is None and self._test_rows is None:
            return model, None
        rows = self._test or self._own
        sample = self._sample(rows, self.scorer.predict(model, rows.X))
        if self._test_rows is not None:
            sample = sample._replace(weight=self._test_weight).take(self._test_rows)
        if np.isnan(score := self.scorer.measure_pooled(sample)):
            warn(
                DataWarning(
                    f"The metric, {self.title}, is undefined on the {len(sample.true)} test rows, "
                    f"so the test score is NaN. Set more rows aside, or pass test=None."
                )
            )
        return model, score

    @property
    def title(self) -> str:
        return self.scorer.metric.title

    def ideal(self, finite: bool = False) -> float:
        """The metric's value for a perfect model. An infinite one gives only a direction."""
        ideal = self._options.get("ideal")
        if ideal is None and self.scorer.metric.sign and not finite:
            return np.inf
        ideal = self.scorer.ideal(self._own.y) if ideal is None else ideal
        if not isinstance(ideal, numbers.Real) or np.isnan(ideal) or (finite and np.isinf(ideal)):
            raise InputError(
                "It is not known which way the metric is better. Pass ideal=, its value for a "
                "perfect model, such as 1 or 0."
            )
        return float(ideal)

    def _read_set(self, pair: object, name: str) -> _Set:
        if not isinstance(pair, tuple | list) or len(pair) != 2 or pair[1] is None:
            raise InputError(f"{name} must be a pair (X, y) of other rows and their targets.")
        count_rows(*pair)
        y = frames.align_rows(pair[1], frames.index_of(pair[0]), "y")
        if name == "X":
            frame = frames.as_frame(y, "y")
            self._target_names = None if frame is None else frames.column_names(frame, "y")
        y = as_array(frames.align_columns(y, self._target_names, "y"), "y")
        return _Set(without_columns(pair[0], *self._named), y[:, 0] if y.shape[1:] == (1,) else y)

    def _sample(self, rows: _Set, prediction: Prediction) -> Sample:
        return _require_rows(Sample(rows.y, self.scorer.prepare(prediction), np.ones(len(rows.y))))

    def _predictions(self, trials: Sequence[Trial]) -> Iterator[tuple[int, list[Prediction]]]:
        """Each trial's, once. No classifier fits rows of one class, so those trials come last."""
        sets = [each for each in (self._own, self._validation) if each is not None]

        def fitted(which: list[int]) -> Iterator[tuple[int, list[Prediction]]]:
            seen, chosen = set(), [trials[number] for number in which]
            for position, predictions in run_trials(
                self.fit, self._own.X, self.data.y, chosen,
                lambda model: [self.scorer.predict(model, each.X) for each in sets],
                self._own.y,
            ):  # fmt: skip
                if position not in seen:
                    seen.add(position)
                    yield which[position], predictions

        @functools.cache
        def only_value(weight: Callable[[], Weights]) -> object:
            y = self._own.y[weight() > 0]
            return y[0] if y.ndim == 1 and y[0] == y[-1] and (y == y[0]).all() else None

        values = [only_value(trial.weight) for trial in trials]
        yield from fitted([number for number, value in enumerate(values) if value is None])
        constant = [number for number, value in enumerate(values) if value is not None]
        if not self.scorer.predicts_constants:
            yield from fitted(constant)
            return
        for number in constant:
            yield number, [self.scorer.constant(values[number], len(each.y)) for each in sets]


_NO_FOLD = Fold(np.arange(0))


def _require_known(options: ValidationOptions) -> None:
    for name in sorted(set(options) - set(ValidationOptions.__annotations__)):
        ours = _SCIKIT_LEARN_KEYWORDS.get(name)
        remedy = f"Pass {ours}=." if ours else "Bind the fit's own with functools.partial."
        raise InputError(f"{name} is not a keyword here. {remedy}")


def _require_rows(sample: Sample) -> Sample:
    if sample.predicted.shape[:1] != sample.true.shape[:1]:
        raise InputError(
            f"predict must give a value for each of the {len(sample.true)} rows, but its result "
            f"has shape {sample.predicted.shape}."
        )
    return sample


def _require_disjoint(
    X: Features, other: Features, options: ValidationOptions, may_skip: bool
) -> None:
    """Check the user's held-out rows against `groups` and `times`, if those name columns."""
    for keyword in ("groups", "times"):
        name = options.get(keyword)
        if name is None:
            continue
        sides = [frames.as_frame(rows) for rows in (X, other)]
        if not isinstance(name, str) or any(s is None or name not in s.columns for s in sides):
            if may_skip:
                continue
            raise InputError(
                f"{keyword} says nothing of the rows in validation. Let it name a column of both "
                f"frames, or leave it out; diagnose.split takes it too."
            )
        both = np.concatenate(
            [frames.series_values(side[name]) for side in sides if side is not None]
        )
        codes: Indices = row_codes(both, None, np.ones(len(both)), keyword)
        own, others = np.split(codes, [count_rows(X, None)])
        if np.isin(others, own).any() if keyword == "groups" else own.max() >= others.min():
            fault = "share a group with" if keyword == "groups" else "are not all later than"
            raise InputError(f"The rows that were held out {fault} X, by its column {name!r}.")

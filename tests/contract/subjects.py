"""The models that are held to the contract. A new model joins with one entry."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import pytest

import jaxclassic as jc

ROWS = 203  # four devices do not divide it


@dataclasses.dataclass(frozen=True)
class Subject:
    name: str
    fitter: Callable
    loss: Callable
    output: Callable  # floats for each row, which pin the model down
    target: str | None = None  # "classes", "two classes", "numbers" or positive "amounts"
    setting: tuple[str, float, float] | None = None  # a traced keyword, and two values
    exempt: dict[str, str] = dataclasses.field(default_factory=dict)  # clause: reason
    sources: bool = False  # whether it needs independent sources, and not groups

    def fit(self, X, y, **options):
        if self.target in ("classes", "two classes"):
            options.setdefault("n_classes", 3 if self.target == "classes" else 2)
        return self.fitter(X, *[y][: bool(self.target)], **options)

    def cost(self, model, X, y):
        return self.loss(model, X, *[y][: bool(self.target)])

    def with_setting(self, value):
        return {self.setting[0]: value} if self.setting else {}

    def data(self, rows=ROWS):
        rng = np.random.default_rng(0)
        group = np.arange(rows) % 3
        centers = np.array([[0, 0, 0, 0, 0], [3, 0, 1, 0, 1], [0, 4, 0, 1, 2]])
        X = (centers[group] + rng.laplace(scale=0.7, size=(rows, 5))).astype(np.float32)
        if self.sources:
            signs = rng.choice([-1, 1], (rows, 2)) @ centers[1:]
            X = (signs + rng.normal(0, 0.1, (rows, 5))).astype(np.float32)
        numbers = (X @ [1, -2, 0.5, 0, 1] + rng.normal(size=rows)).astype(np.float32)
        targets = {"numbers": numbers, "amounts": np.exp(numbers / 5), "two classes": group % 2}
        return X, targets.get(self.target, group)

    def agree(self, model, expected, X, other_X=None):
        wanted = np.asarray(self.output(expected, X if other_X is None else other_X))
        slack = 1e-3 * wanted.std()
        np.testing.assert_allclose(self.output(model, X), wanted, 0, slack, equal_nan=False)

    def require(self, clause):
        if clause in self.exempt:
            pytest.skip(f"{self.name}: {self.exempt[clause]}")


def _logistic(name, target, **options):
    return Subject(
        name,
        functools.partial(jc.logistic.fit, **options),
        jc.logistic.loss,
        lambda model, X: model.decision_function(X),
        target,
        ("l2", 1.0, 10.0),
    )


def _family(name, target, **exempt):
    fit = functools.partial(jc.glm.fit, family=name)
    return Subject(
        name, fit, jc.glm.loss, lambda model, X: model.predict(X), target, ("l2", 1.0, 10.0), exempt
    )


# The recommenders read ratings and not rows, so test_recommend.py holds them to the clauses.
SUBJECTS = [
    Subject(
        "kmeans",
        functools.partial(jc.kmeans.fit, k=3, tol=0.0),
        jc.kmeans.loss,
        lambda model, X: model.transform(X),
        setting=("tol", 0.0, 1e-9),
    ),
    _logistic("logistic-newton", "two classes"),
    _logistic("softmax-lbfgs", "classes", solver="lbfgs"),
    Subject(
        "linear",
        jc.linear.fit,
        jc.linear.loss,
        lambda model, X: model.predict(X),
        "numbers",
        ("l2", 1.0, 10.0),
        dict.fromkeys(["max_iter", "progress"], "it has no loop"),
    ),
    Subject(
        "elastic-net",
        functools.partial(jc.linear.fit, l1=20.0, l2=1.0),
        functools.partial(jc.linear.loss, l1=1.0),
        lambda model, X: model.predict(X),
        "numbers",
        ("l1", 20.0, 50.0),
        {"max_iter": "one Newton step solves it"},
    ),
    _family("poisson", "amounts"),
    _family("gamma", "amounts"),
    _family("huber", "numbers"),
    _family("quantile", "numbers", differentiable="its optimum has kinks"),
    Subject(
        "mlp",
        functools.partial(jc.mlp.fit_classifier, hidden=(6,), activation="tanh", epochs=10),
        jc.mlp.loss,
        lambda model, X: model.decision_function(X),
        "classes",
        ("l2", 0.1, 1.0),
        {
            "weights": "its batches are random, so weights agree in expectation",
            "same on devices": "each device draws its own batches",
            "differentiable": "it has no unique optimum",
            "max_iter": "it is given its epochs",
        },
    ),
    Subject(
        "svm",
        functools.partial(jc.svm.fit, tol=1e-5),
        functools.partial(jc.svm.loss, l2=1.0),
        lambda model, X: model.classifier_scores(X),
        "classes",
        ("C", 1.0, 10.0),
        {
            "devices": "a kernel needs all the rows in one place",
            "differentiable": "its optimum has kinks",
            "size": "its own tests bound its cache",
            "max_iter": "its own tests check its own warning",
            "one prediction program": "the number of support vectors sets a shape",
        },
    ),
    Subject(
        "linear-svm",
        functools.partial(jc.svm.fit, kernel=jc.kernels.Linear(), tol=1e-5),
        functools.partial(jc.svm.loss, l2=1.0),
        lambda model, X: model.decision_function(X),
        "two classes",
        ("C", 1.0, 10.0),
        {"differentiable": "its optimum has kinks", "max_iter": "it has its own warning"},
    ),
    Subject(
        "pca",
        functools.partial(jc.pca.fit, k=3, standardize=True, whiten=True),
        jc.pca.loss,
        lambda model, X: model.transform(X),
        exempt=dict.fromkeys(["max_iter", "progress"], "it has no loop at this size"),
    ),
    Subject(
        "ica",
        functools.partial(jc.ica.fit, k=2, tol=1e-9, restarts=2),
        jc.ica.loss,
        lambda model, X: model.transform(X),
        setting=("tol", 1e-9, 1e-10),
        exempt={"differentiable": "it has no unique optimum"},
        sources=True,
    ),
    Subject(
        "anomaly",
        functools.partial(jc.anomaly.fit, shrinkage=0.1),
        jc.anomaly.loss,
        lambda model, X: model.log_density(X),
        setting=("shrinkage", 0.1, 0.5),
        exempt=dict.fromkeys(["max_iter", "progress"], "one Gaussian has no loop"),
    ),
    Subject(
        "neighbors",
        jc.anomaly.fit_neighbors,
        jc.anomaly.loss,
        lambda model, X: model.score(X),
        setting=("false_alarm_rate", 0.001, 0.02),
        exempt={
            "devices": "a search needs all the rows in one place",
            "differentiable": "its rows are reordered, and its threshold is one row's score",
            "size": "it keeps the rows, and its own tests bound the rest",
            **dict.fromkeys(["max_iter", "progress"], "it has no loop"),
        },
    ),
]

for_each_model = pytest.mark.parametrize("subject", SUBJECTS, ids=lambda subject: subject.name)

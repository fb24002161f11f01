import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn.datasets
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.calibration import CalibratedClassifierCV
from sklearn.preprocessing import scale
from sklearn.svm import SVC

import jaxclassic as jc
from jaxclassic import kernels, svm
from jaxclassic.svm import kernel_rows
from tests.helpers import close, course, element, outside, planned_bytes, rng

LINEAR = kernels.Linear()


def ring(m=200):
    Z = rng().normal(size=(m, 2))
    return Z, (Z**2).sum(1) > 1.4


@pytest.mark.parametrize(
    ("C", "right", "plane", "support"),
    [(1, 50, [1.40667, 2.13320, -10.34501], 12), (100, 51, [4.68384, 13.09597, -53.15712], 3)],
)
def test_course_ex6_linear(C, right, plane, support):
    data = course("ex6data1.mat")
    model = svm.fit(data["X"], data["y"], C=C, kernel=LINEAR, tol=1e-5)
    close([*model.weights, model.bias], plane, 5e-4)
    assert ((model.predict(data["X"]) == data["y"][:, 0]).sum(), len(model.support)) == (
        right,
        support,
    )


def test_course_ex6_gaussian_and_its_grid_in_one_call():
    data = course("ex6data2.mat")
    model = svm.fit(data["X"], data["y"], kernel=kernels.Gaussian(0.1), tol=1e-5)
    assert ((model.predict(data["X"]) == data["y"][:, 0]).sum(), len(model.support)) == (854, 185)
    data, values = course("ex6data3.mat"), [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30]

    def errors(C, sigma):
        model = svm.fit(data["X"], data["y"], C=C, kernel=kernels.Gaussian(sigma))
        return (model.predict(data["Xval"]) != data["yval"][:, 0]).sum()

    table = jax.vmap(jax.vmap(errors, (None, 0)), (0, None))(*np.float32([values, values]))
    assert table.min() == 7
    assert [(values[i], values[j]) for i, j in np.argwhere(table == 7)] == [
        (1, 0.1),
        (1, 0.3),
        (3, 0.1),
    ]


def test_course_ex6_spam():
    train, test = course("spamTrain.mat"), course("spamTest.mat")
    model = svm.fit(train["X"], train["y"], C=0.1, kernel=LINEAR, tol=1e-4)
    assert (model.predict(train["X"]) == train["y"][:, 0]).sum() == 3993
    assert (model.predict(test["Xtest"]) == test["ytest"][:, 0]).sum() == 989
    close([model.bias, model.info.objective], [0.18621, 10.6338], 0, 1e-3)
    close(0.1 * 4000 * svm.loss(model, train["X"], train["y"], l2=10), 10.6338, 1e-3)
    words = outside("course", "vocab.txt").read_text().split()[1::2]
    heaviest = " ".join(words[j] for j in np.argsort(-model.weights)[:10])
    assert heaviest == "our click remov guarante visit basenumb dollar will price pleas"


def real_set(name):
    if name == "diabetes":
        X, y = sklearn.datasets.load_diabetes(return_X_y=True)
        return scale(X), y > 140
    X, y = getattr(sklearn.datasets, f"load_{name}")(return_X_y=True)
    return scale(X), y % 2 == 1


def dual_value(K, coefficients):
    return np.abs(coefficients).sum() - coefficients @ K @ coefficients / 2


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes", "digits"])
@pytest.mark.parametrize("kind", ["rbf", "linear"])
def test_real_sets_get_libsvms_dual_objective_and_predictions(name, kind):
    X, y = real_set(name)
    weight, gamma = rng().integers(3, size=len(y)), 1 / X.shape[1]
    kernel = kernels.Gaussian((2 * gamma) ** -0.5) if kind == "rbf" else LINEAR
    live = weight > 0
    peer = SVC(kernel=kind, gamma=gamma, class_weight={1: 2}).fit(X[live], y[live], weight[live])
    model = svm.fit(X, y, kernel=kernel, sample_weight=weight, class_weight={True: 2})

    def value(V, coefficients):
        return dual_value(
            np.exp(-gamma * cdist(V, V, "sqeuclidean")) if kind == "rbf" else V @ V.T, coefficients
        )

    expected = value(peer.support_vectors_, peer.dual_coef_[0])
    close([value(X[model.support], model.dual_coefficients), model.info.objective], expected, 1e-3)
    assert (model.predict(X) == peer.predict(X)).mean() >= 0.995


@pytest.mark.parametrize("n_classes", [3, 10])
def test_many_classes_match_libsvm_on_shared_rows_and_on_their_own(monkeypatch, n_classes):
    monkeypatch.setattr(kernel_rows, "_MAX_CACHE_CELLS", 200 * 1536)  # so that it overflows
    X, y = sklearn.datasets.load_digits(return_X_y=True)
    y %= n_classes
    peer = SVC(gamma=1 / X[:1500].var(0).sum(), decision_function_shape="ovo").fit(
        X[:1500], y[:1500]
    )
    model = svm.fit(X[:1500], y[:1500])
    close(model.classifier_scores(X), -peer.decision_function(X), 0, 5e-3)
    np.testing.assert_array_equal(model.predict(X), peer.predict(X))
    assert len(model.vectors) < 1500


@pytest.mark.interface
def test_no_pair_of_classes_reads_the_kernel_rows_of_the_pair_before():
    r, y = rng(), np.arange(3600) % 5
    X, weight = r.normal(size=(3600, 48)) + 2.5 * np.eye(48)[y], r.integers(8, size=3600) / 4
    live = weight > 0
    peer = SVC(gamma=1 / 50, decision_function_shape="ovo").fit(X[live], y[live], weight[live])
    model = svm.fit(X, y, kernel=kernels.Gaussian(5), sample_weight=weight)
    close(model.classifier_scores(X), -peer.decision_function(X), 0, 5e-3)


@pytest.mark.interface
def test_many_linear_classifiers_are_the_same_by_the_dual_in_pairs_or_traced():
    r, y = rng(), np.arange(600) % 6
    X, weight = r.normal(size=(600, 8)) + 2 * np.eye(8)[y], r.integers(1, 4, 600) * (y != 5) + 0.5
    peer = SVC(kernel="linear", decision_function_shape="ovo", tol=1e-6).fit(X, y, weight)
    fit = functools.partial(svm.fit, y=y, kernel=LINEAR, sample_weight=weight)
    for model in (fit(X), jax.jit(fit)(X)):
        close(model.classifier_scores(X), -peer.decision_function(X), 0, 2e-2)
        assert len(np.setxor1d(model.support, peer.support_)) <= 4
    # The dual cannot solve this, and gives way to the primal.
    units = np.logspace(0, 4, 8)
    close(fit(X * units).info.objective, jax.jit(fit)(X * units).info.objective, 1e-3)


@pytest.mark.interface
def test_the_pairs_of_a_few_long_rows_share_one_kernel_matrix():
    r, y = rng(), np.arange(500) % 4
    X = r.normal(size=(500, 60)) + 2.5 * np.eye(60)[y]
    peer = SVC(gamma=1 / 50, decision_function_shape="ovo").fit(X, y)
    model = svm.fit(X, y, kernel=kernels.Gaussian(5))
    close(model.classifier_scores(X), -peer.decision_function(X), 0, 5e-3)


@pytest.mark.parametrize("kernel", [LINEAR, kernels.Polynomial(2, 0.5)])
@pytest.mark.interface
def test_one_vs_all_is_a_machine_for_each_class(kernel):
    X, y = real_set("iris")[0], np.arange(150) // 50
    options = (
        {"kernel": "linear"}
        if kernel is LINEAR
        else {"kernel": "poly", "degree": 2, "gamma": 0.5, "coef0": 1}
    )
    expected = [
        SVC(tol=1e-6, **options).fit(X, y == label).decision_function(X) for label in range(3)
    ]
    model = svm.fit(X, y, kernel=kernel, multiclass="one_vs_all", tol=1e-4)
    close(model.decision_function(X), np.transpose(expected), 0, 1e-2)


@pytest.mark.interface
def test_a_precomputed_string_kernel_and_a_function_of_two_rows():
    words = ["walking", "talking", "singing", "eating", "walked", "talked", "jumped", "lifted"]
    pairs = [
        {word[i : i + 2] for i in range(len(word) - 1)} for word in [*words, "jumping", "asked"]
    ]
    K = np.array([[len(a & b) for b in pairs[:8]] for a in pairs])
    model = svm.fit(K[:8], ["now"] * 4 + ["then"] * 4, kernel=kernels.Precomputed())
    assert model.predict(K[8:]).tolist() == ["now", "then"]
    with pytest.raises(jc.InputError, match="square"):
        svm.fit(K, np.arange(10) % 2, kernel=kernels.Precomputed())
    X, y = real_set("wine")
    cosine = svm.fit(X, y, kernel=lambda x, z: x @ z / jnp.sqrt((x @ x) * (z @ z)))
    table = 1 - cdist(X, X, "cosine")
    close(
        cosine.decision_function(X),
        SVC(kernel="precomputed").fit(table, y).decision_function(table),
        0,
        5e-3,
    )


@given(st.integers(-10, 10), st.sampled_from([0, 5000, 1e9]))
def test_a_shift_or_a_common_unit_changes_nothing(power, offset):
    Z, y = ring()
    X = (Z + [0, offset]) * 10.0**power
    close(svm.fit(X, y).decision_function(X), svm.fit(Z, y).decision_function(Z), 0, 5e-3)


def test_the_kernel_keeps_its_digits_for_close_rows_far_from_the_rest():
    X = rng().normal(size=(200, 8)) + 5000 * (np.arange(200) % 3 == 0)[:, None]
    close(kernels.Gaussian(1.0)(X, X), np.exp(-cdist(X, X, "sqeuclidean") / 2), 0, 1e-3)


@pytest.mark.parametrize(("units", "C"), [(100, 1), ([1e6, 1e-3], 1e6), (1, 1e10)])
def test_a_linear_machine_on_large_values_or_with_a_huge_c_is_solved(units, C):
    r = rng()
    Z = r.normal(size=(100, 2))
    y = Z[:, 0] + r.normal(size=100) > 0
    model = svm.fit(Z * units, y, C=C, kernel=LINEAR)
    assert svm.loss(model, Z * units, y) < 1.001 * svm.loss(
        svm.fit(Z, y, C=10, kernel=LINEAR), Z, y
    )
    hard = svm.fit(Z, Z[:, 0] > 0, C=1e10, kernel=LINEAR)
    close(hard.weights, SVC(kernel="linear", C=1e10, tol=1e-6).fit(Z, Z[:, 0] > 0).coef_[0], 1e-2)


def test_a_kernel_problem_beyond_float32_ends_and_names_scaling():
    Z, y = ring()
    with pytest.warns(jc.ConvergenceWarning, match="Scale the columns"):
        svm.fit(100 * Z, y ^ (np.arange(200) % 5 == 0), kernel=kernels.Polynomial())


@pytest.mark.interface
def test_a_fold_without_a_class_never_predicts_it():
    X, y = real_set("iris")[0], np.arange(150) // 50
    for kernel in (None, LINEAR):
        models = jax.vmap(lambda w, kernel=kernel: svm.fit(X, y, kernel=kernel, sample_weight=w))(
            np.float32([y > 0, y > 1])
        )
        assert set(element(models, 0).predict(X)) == {1, 2}
        assert models.info.status.tolist() == [0, jc.Status.ONE_CLASS]


def test_a_hundred_thousand_rows_plan_bounded_memory():
    def fit_and_predict(X, y):
        return svm.fit(X, y > 0).decision_function(X)

    assert planned_bytes(fit_and_predict, (100_000, 100), (100_000,)) < 1.6e9
    assert planned_bytes(fit_and_predict, (50_000, 16), (50_000,)) < 100e6


@pytest.mark.interface
def test_landmarks_give_the_kernel_and_a_linear_machine_on_them_its_answers():
    Z, y = ring(1000)
    wide = kernels.Gaussian(1.0)
    plain = jc.features.landmarks(Z + 5000, Z[:3] + 5000, kernel=wide, whiten=False)
    close(plain.transform(Z + 5000), wide(Z, Z[:3]), 0, 1e-5)
    landmarks = functools.partial(jc.features.landmarks, landmarks=100, kernel=wide)
    model = jc.features.chain(landmarks, svm.fit)(Z, y, kernel=LINEAR)
    assert (model.predict(Z) == svm.fit(Z, y, kernel=wide).predict(Z)).mean() >= 0.995


@pytest.mark.parametrize("k", [2, 4])
def test_probabilities_are_calibrated_and_never_disagree_with_the_labels(k):
    labels, centres = np.arange(3000) % k, rng().normal(size=(k, 4))
    X = centres[labels] + rng(1).normal(size=(3000, 4))
    true = np.exp(-np.square(X[:, None] - centres[None]).sum(2) / 2)
    true /= true.sum(1, keepdims=True)
    # With so large a C the training margins are sure of every row, and only held-out ones are not.
    for C in (1, 300):
        model = svm.fit(X[:500], labels[:500], C=C, kernel=kernels.Gaussian(2), probability=True)
        found, peer = model.predict_proba(X[500:]), SVC(C=C, gamma=1 / 8)
        peer = CalibratedClassifierCV(peer, ensemble=False).fit(X[:500], labels[:500])
        errors = [np.abs(each - true[500:]).mean() for each in (found, peer.predict_proba(X[500:]))]
        assert errors[0] < 1.1 * errors[1]
        assert (model.predict(X[500:]) == found.argmax(1)).all()
        close(found.sum(1), 1)
    assert not hasattr(jc.svm.fit(X[:500], labels[:500]), "predict_proba")

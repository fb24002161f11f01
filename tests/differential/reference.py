"""Linear and logistic regression in float64, by QR factorisations of the weighted rows."""

import numpy as np
import scipy.optimize
from scipy.special import log_softmax, softmax


def _design(X):
    """Columns measured from their value nearest to zero, which is never a sentinel, and ones."""
    origin = X[np.abs(X).argmin(0), np.arange(X.shape[1])]
    return np.c_[X - origin[None], np.ones(len(X))]


def _least_squares(A, b):
    size = np.linalg.norm(A, axis=0)
    size[size == 0] = 1
    return np.linalg.lstsq(A / size[None], b, 1e-13)[0] / size


def _penalty_rows(d, l2):
    return np.sqrt(l2) * np.eye(d, d + 1)


def ridge(X, y, l2):
    """The weights and the fitted values."""
    A, d = _design(X), X.shape[1]
    theta = _least_squares(np.r_[A, _penalty_rows(d, l2)], np.r_[y, np.zeros(d)])
    return theta[:-1], A @ theta


def logistic(X, y, l2):
    """The weights, d by classes, and the probabilities. With two classes the first has none."""
    A, d, k = _design(X), X.shape[1], y.max() + 1
    free = np.eye(2)[1:] if k == 2 else scipy.linalg.null_space(np.ones((1, k))).T
    right, penalty = np.eye(k)[y], np.kron(_penalty_rows(d, l2), np.eye(k - 1))

    def scores(theta):
        return A @ theta.reshape(d + 1, -1) @ free

    def residuals(theta):
        wrong = softmax(scores(theta), 1) * (1 - right)
        return wrong - right * wrong.sum(1, keepdims=True)

    def slope(length, theta, step):
        moved = theta + length * step
        return (residuals(moved) * scores(step)).sum() + (penalty @ moved) @ (penalty @ step)

    theta = np.zeros((d + 1) * (k - 1))
    for _ in range(100):
        root = np.exp(log_softmax(scores(theta), 1) / 2)
        factor = root[:, :, None] * (free.T[None] - (root**2 @ free.T)[:, None])
        J = np.r_[np.einsum("nj,nca->ncja", A, factor).reshape(-1, len(theta)), penalty]
        size = np.linalg.norm(J, axis=0) + 1e-300
        inverse = np.linalg.pinv(np.linalg.qr(J / size[None], "r"), 1e-13) / size[:, None]
        gradient = (A.T @ residuals(theta) @ free.T).ravel() + penalty.T @ penalty @ theta
        step = -inverse @ (inverse.T @ gradient)
        if not slope(0, theta, step) < -1e-13:
            break
        high = next((t for t in 2.0 ** np.arange(8) if slope(t, theta, step) > 0), None)
        length = scipy.optimize.brentq(slope, 0, high, (theta, step), 1e-15) if high else 128
        theta = theta + length * step
    return (theta.reshape(d + 1, -1) @ free)[:-1], softmax(scores(theta), 1)


def penalised(X, derivatives, l1, l2, bias=0.0):
    """The scores at the optimum, by an active set that gains or loses one column at a time.

    `derivatives` gives each row's slope and curvature in its score.
    """
    A, d = _design(X), X.shape[1]
    theta, spared = np.r_[np.zeros(d), bias], np.arange(d + 1) == d
    l1, l2, size = l1 * ~spared, l2 * ~spared, np.linalg.norm(A, axis=0) + 1e-300

    def slope(length, step, sign):
        with np.errstate(all="ignore"):
            moved = theta + length * step
            found = derivatives(A @ moved)[0] @ (A @ step) + (l2 * moved + l1 * sign) @ step
        return found if np.isfinite(found) else 1e300

    solved = False
    for _ in range(400):
        first, second = derivatives(A @ theta)
        gradient, sign = A.T @ first + l2 * theta, np.sign(theta)
        excess = np.where((theta == 0) & (l1 > 0), np.abs(gradient) - l1 * (1 + 1e-9), 0) / size
        if solved and excess.max() <= 1e-9:
            break
        sign[excess.argmax()] -= solved * np.sign(gradient[excess.argmax()])
        free, step = (sign != 0) | (l1 == 0), np.zeros(d + 1)
        J = np.r_[np.sqrt(second)[:, None] * A, np.diag(np.sqrt(l2))][:, free]
        unit = np.linalg.norm(J, axis=0) + 1e-150
        damping = 1e-9 * np.eye(free.sum())
        inverse = np.linalg.inv(np.linalg.qr(np.r_[J / unit[None], damping], "r")) / unit[:, None]
        step[free] = -inverse @ (inverse.T @ (gradient + l1 * sign)[free])
        if solved := not slope(0, step, sign) < -1e-13:
            continue
        crosses = (l1 > 0) & (theta * step < 0)
        reach = np.where(crosses, -theta / np.where(crosses, step, 1), np.inf)
        length = min(reach.min(), 64)
        if slope(length, step, sign) > 0:
            length = scipy.optimize.bisect(slope, 0, length, (step, sign), 1e-300, 1e-6, 2000)
        theta = np.where(reach <= length, 0, theta + length * step)
    return A @ theta

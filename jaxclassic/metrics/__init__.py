"""Measures of a model's predictions. Each takes `(y_true, y_pred)`, and most take `sample_weight`.

Concrete input is measured on the host in float64. Under `jit`, `vmap` or `grad` the same formula is
traced, and input that would have raised gives NaN. Two pandas objects are matched by their index,
and two frames by their columns.
"""

from jaxclassic.metrics.classification import (
    accuracy,
    confusion_matrix,
    f1,
    log_loss,
    precision,
    recall,
)
from jaxclassic.metrics.clustering import silhouette
from jaxclassic.metrics.regression import (
    mean_absolute_error,
    mean_squared_error,
    r2,
    rmse,
    squared_error,
)
from jaxclassic.metrics.thresholds import (
    BestThreshold,
    PrecisionRecall,
    average_precision,
    best_f1_threshold,
    precision_recall_curve,
    roc_auc,
)
from jaxclassic.metrics.top_k import ndcg, precision_at_k, recall_at_k

__all__ = [
    "BestThreshold",
    "PrecisionRecall",
    "accuracy",
    "average_precision",
    "best_f1_threshold",
    "confusion_matrix",
    "f1",
    "log_loss",
    "mean_absolute_error",
    "mean_squared_error",
    "ndcg",
    "precision",
    "precision_at_k",
    "precision_recall_curve",
    "r2",
    "recall",
    "recall_at_k",
    "rmse",
    "roc_auc",
    "silhouette",
    "squared_error",
]

"""How the model's metrics are named and written, on a page and in a terminal."""

from streamdrift.diagnosis.wording import number

_SPOKEN = {
    "f1": "F1",
    "roc_auc": "ROC AUC",
    "log_loss": "log loss",
    "mae": "mean absolute error",
    "rmse": "root mean squared error",
}
_SHARES = ("accuracy", "precision", "recall", "F1")


def spoken(metric: str) -> str:
    return _SPOKEN.get(metric, metric)


def written(value: float, metric: str) -> str:
    """`metric` may be a spoken name.

    Examples
    --------
    >>> written(0.7514, "f1"), written(0.7514, "log loss")
    ('75.1%', '0.751')
    """
    return f"{value:.1%}" if spoken(metric) in _SHARES else number(value)

"""Figures of model quality, made by hand, for tests of what shows them."""

from datetime import UTC, datetime, timedelta

from streamdrift.core.results import Figure, Quality

NOON = datetime(2024, 3, 11, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)

RECALL = Quality(
    "recall",
    0.8,
    0.75,
    Figure(0.7, 0.65, 0.74, 380, 200, NOON - 4 * HOUR, 600, NOON - 2 * HOUR),
    Figure(0.5, 0.4, 0.6, 400, 600, NOON - 2 * HOUR, 1000, NOON),
)
LOG_LOSS = Quality("log_loss", 0.312, estimate=Figure(0.45, 0.41, 0.49, 400, 600, NOON - 2 * HOUR, 1000, NOON))

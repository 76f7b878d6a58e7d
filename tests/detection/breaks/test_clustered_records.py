"""Records that come in bulk are weighed as the few independent ones that they are worth."""

import numpy as np
import pandas as pd

import streamdrift
from tests.support.shop import MONDAY, broken, during, lives
from tests.support.streams import replayed

LINES = 30


def invoices(days, per_hour=8):
    """The lines of an invoice share its time and its country."""
    rng, count = np.random.default_rng(0), days * 24 * per_hour
    times = MONDAY + pd.to_timedelta(np.arange(count) * 3600 // per_hour, "s")
    countries = rng.choice(["DE", "FR", "ES", "IT"], count, p=[0.4, 0.3, 0.2, 0.1])
    return pd.DataFrame(
        {"ts": times.repeat(LINES), "country": countries.repeat(LINES), "price": rng.normal(size=count * LINES)}
    )


def test_one_invoice_from_a_new_country_is_no_break_but_hours_of_them_are():
    log = invoices(24)
    reference, log = streamdrift.fit(log[during(log, 0, 21)], time="ts", hop="1h"), log[during(log, 21)]
    log = broken(log, 21.5, 21.501, lambda rows: rows.assign(country="PT"))
    assert (log.country == "PT").sum() == LINES
    log = broken(log, 23, 23.25, lambda rows: rows.assign(country="??"))
    assert [(name, int(opened)) for name, opened, *_ in lives(replayed(reference, log))] == [("country", 23)]

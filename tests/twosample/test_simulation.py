"""A p-value from random splits claims no more than their number can show."""

import numpy as np

from streamdrift.twosample.counting import monte_carlo_pvalue


def test_the_observed_split_counts_as_one_and_the_bounds_second_chance_is_paid_for():
    totals, second, tried = np.array([50, 50]), np.array([50, 0]), []

    def first_cell(splits):
        tried.append(len(splits))
        return splits[:, 0].astype(float)

    # One split in 1e29 is this uneven, so the observed one stands alone among those tried.
    pvalue = monte_carlo_pvalue(first_cell, totals, second, 1.0, 0)
    paid = pvalue - 1 / sum(tried)
    assert paid > 0
    assert monte_carlo_pvalue(first_cell, totals, second, 0.99 * paid, 0) == 0.99 * paid
    assert monte_carlo_pvalue(first_cell, totals, second, 1.01 * paid, 0) == pvalue

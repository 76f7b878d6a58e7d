import numpy as np
import pytest

from streamdrift.diagnosis.causes.number_law import INFINITE, LARGEST, MISSING, UNREADABLE, Cells, NumberLaw

COLUMNS = {
    "floats": lambda rng, rows: rng.normal(3, 2, rows),
    "prices": lambda rng, rows: rng.lognormal(3, 1, rows).round(2),
    "counts with zeros": lambda rng, rows: rng.poisson(1.5, rows).astype(float),
    "gaps": lambda rng, rows: rng.choice([MISSING, UNREADABLE, INFINITE, 0, -5, 12.5], rows),
    "constant": lambda rng, rows: np.full(rows, 7.0),
    "only gaps": lambda rng, rows: np.full(rows, MISSING),
    "extremes": lambda rng, rows: rng.choice([-1, 1], rows) * 10 ** rng.uniform(-30, 30, rows),
}


@pytest.mark.parametrize("usual", COLUMNS)
def test_chances_and_costs_agree(both, usual):
    def work():
        rng, found = np.random.default_rng(0), []
        law = NumberLaw(COLUMNS[usual](rng, 300), 50, 1e-11)
        for at, (name, draw) in enumerate(COLUMNS.items()):
            values = draw(rng, 90 if name == usual else 1 + 7 * at)
            clipped = law.cells(values).where(np.arange(len(values)) % 3 == 0, Cells(np.array(2.0), np.array(LARGEST)))
            for cells in (law.cells(values), law.cells(values, 0.5), clipped):
                found += [law.chances(cells), law.chances(cells, lattice=False)]
                found.append([law.cost(cells), law.cost(cells, usual_digits=True)])
        return np.concatenate(found)

    expected, found = both("number_likelihoods", work)
    assert np.isfinite(expected).all()
    # An exact value's cell is 1e-11 of it wide, so the last bit of either end is in the fifth digit of its chance.
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-3)


def test_a_cell_without_ends_has_no_chance_and_spoils_no_other(both):
    def work():
        law = NumberLaw(np.arange(1.0, 50), 3, 1e-11)
        with np.errstate(invalid="ignore"):
            return law.chances(Cells(np.array([2.5, np.nan, -np.inf]), np.array([3.5, np.nan, np.inf])))

    expected, found = both("number_chances", work)
    assert np.isnan(expected).tolist() == [False, True, True]
    np.testing.assert_allclose(found, expected)

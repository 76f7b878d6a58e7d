import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamdrift.panes.tape import Tape


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 6)), max_size=40))
def test_a_tape_holds_what_a_list_would_and_never_changes_rows_it_has_shown(steps):
    tape, expected, shown, written = Tape(np.zeros((0, 2))), [], [], 0
    for added, dropped in steps:
        rows = np.arange(written, written := written + 2 * added, dtype=float).reshape(-1, 2)
        tape.add(rows)
        tape.drop(dropped)
        expected = (expected + rows.tolist())[dropped:]
        shown.append((tape.rows, expected))
    assert all(rows.tolist() == then for rows, then in shown)


def test_a_long_tape_is_seldom_copied_and_stays_small():
    tape, rooms = Tape(np.zeros((100, 3))), []
    for _ in range(1000):
        tape.drop(1)
        tape.add(np.ones((1, 3)))
        if not rooms or tape.rows.base is not rooms[-1]:
            rooms.append(tape.rows.base)
    assert len(rooms) <= 21
    assert max(map(len, rooms)) <= 150

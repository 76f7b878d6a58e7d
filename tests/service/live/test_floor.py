import threading
from concurrent.futures import ThreadPoolExecutor

from streamdrift.service.live.floor import Floor


def test_as_many_work_at_once_as_there_are_seats():
    floor, seated, seen, pair = Floor(2, lease_seconds=600), set(), [], threading.Barrier(2, timeout=60)

    def work(number):
        with floor.seat():
            seated.add(number)
            pair.wait()
            seen.append(len(seated))
            pair.wait()
            seated.remove(number)

    with ThreadPoolExecutor(20) as threads:
        list(threads.map(work, range(20)))
    assert seen == [2] * 20


def test_one_that_is_stuck_does_not_hold_up_the_others():
    floor = Floor(1, lease_seconds=0.05)
    with floor.seat(), ThreadPoolExecutor(1) as thread:
        assert thread.submit(floor.seat()(lambda: "done")).result(60) == "done"

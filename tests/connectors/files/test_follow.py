import gzip
import json
import os
import random
import shutil
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from streamdrift_connectors import open_source
from streamdrift_connectors.files import follow, text

from streamdrift.core.errors import InputError
from streamdrift.settings.values import Limits, ReadSettings
from tests.support.sources import drain, numbers


class Log:
    """A service's log file, with logrotate's ways of rotating it."""

    def __init__(self, path):
        self.path, self.count, self._clock = path, 0, 1_700_000_000
        self.start()

    def start(self):
        self.append("n,shop\n" if self.path.suffix == ".csv" else "")

    def append(self, content, path=None):
        with open(path or self.path, "a") as file:
            file.write(content)
        self.stamp(path or self.path)

    def stamp(self, path):
        # The file system's clock is coarser than these tests are fast.
        self._clock += 1
        os.utime(path, (self._clock, self._clock))

    def write(self, count, path=None):
        form = "{},s\n" if self.path.suffix == ".csv" else '{{"n": {}, "shop": "s"}}\n'
        self.append("".join(form.format(n) for n in range(self.count, self.count + count)), path)
        self.count += count

    def rotated(self, number):
        return self.path.with_name(f"{self.path.name}.{number}")

    def _shift(self):
        for number in range(60, 0, -1):
            for suffix in ("", ".gz"):
                if (old := self.rotated(f"{number}{suffix}")).exists():
                    old.rename(self.rotated(f"{number + 1}{suffix}"))

    def rename(self):
        self._shift()
        self.path.rename(self.rotated(1))
        self.start()

    def copy_and_truncate(self):
        self._shift()
        shutil.copy(self.path, self.rotated(1))
        self.stamp(self.rotated(1))
        os.truncate(self.path, 0)
        self.stamp(self.path)

    def compress(self):
        if (plain := self.rotated(1)).exists():
            self.rotated("1.gz").write_bytes(gzip.compress(plain.read_bytes()))
            shutil.copystat(plain, self.rotated("1.gz"))
            plain.unlink()


class Follower:
    def __init__(self, location, start=None):
        self._location, self.batches = location, []
        self.source = open_source(location, follow=True, start=start)
        self.source.open(None)

    def take(self, count):
        found = drain(self.source, count, seconds=5) + [self.source.read(0.02) for _ in range(2)]
        self.batches += found
        return numbers(found)

    def stop(self):
        self._position = json.dumps(self.source.position())
        self.source.close()

    def resume(self):
        self.source = open_source(self._location, follow=True)
        self.source.open(json.loads(self._position))

    @property
    def notices(self):
        return [notice.kind for batch in self.batches for notice in batch.notices]


@pytest.fixture(params=["app.jsonl", "app.csv"])
def log(request, tmp_path):
    return Log(tmp_path / request.param)


def test_half_a_line_is_awaited_also_across_a_restart(log):
    log.write(3)
    line = "30,s\n" if log.path.suffix == ".csv" else '{"n": 30}\n'
    log.append(line[:3])
    follower = Follower(log.path)
    assert follower.take(3) == [0, 1, 2]
    follower.stop()
    log.append(line[3:])
    follower.resume()
    assert follower.take(1) == [30]
    assert follower.batches[-3].offsets.tolist() == [3]


def test_latest_skips_what_is_there(log, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 100)
    log.write(500)
    follower = Follower(log.path, start="latest")
    follower.stop()
    log.write(2)
    follower.resume()
    assert follower.take(2) == [500, 501]


def test_files_rotated_before_the_first_run_are_not_read(log):
    log.write(5)
    log.rename()
    follower = Follower(log.path)
    log.write(2)
    log.compress()
    log.rename()
    log.write(1)
    assert follower.take(3) == [5, 6, 7]


def test_a_writer_may_go_on_with_the_renamed_file(log):
    log.write(2)
    follower = Follower(log.path)
    follower.take(2)
    log.rename()
    assert follower.take(0) == []
    log.write(2, log.rotated(1))
    log.write(1)
    assert follower.take(3) == [2, 3, 4]


def test_a_deleted_file_is_read_to_its_end(log):
    log.write(2)
    follower = Follower(log.path)
    follower.take(2)
    log.write(2)
    log.path.unlink()
    assert follower.take(2) == [2, 3]
    assert not follower.source.health().up
    log.start()
    log.write(1)
    assert follower.take(1) == [4]
    assert follower.source.health().up


def test_truncation_is_seen_even_if_the_file_has_outgrown_its_old_size(log):
    log.write(5)
    follower = Follower(log.path)
    follower.take(5)
    os.truncate(log.path, 0)
    log.write(50)
    assert follower.take(50) == list(range(5, 55))
    assert follower.notices == ["truncated"]


def test_a_copy_is_not_read_twice_while_its_original_is_whole(log):
    log.write(5)
    follower = Follower(log.path.parent)
    follower.take(5)
    shutil.copy(log.path, log.rotated(1))
    assert follower.take(0) == []


def test_a_file_lost_while_stopped_is_a_gap(log):
    log.write(5)
    follower = Follower(log.path)
    follower.take(5)
    follower.stop()
    log.write(5)
    log.rename()
    log.rotated(1).unlink()
    log.write(1)
    follower.resume()
    assert follower.take(1) == [10]
    assert follower.notices == ["gap"]


def test_new_files_of_a_folder_are_read_once_they_are_whole(tmp_path):
    follower = Follower(tmp_path)
    pq.write_table(pa.table({"n": [0, 1]}), tmp_path / "a.tmp")
    whole = (tmp_path / "a.tmp").read_bytes()
    (tmp_path / "a.parquet").write_bytes(whole[:50])
    assert follower.take(0) == []
    (tmp_path / "a.parquet").write_bytes(whole)
    assert follower.take(2) == [0, 1]
    (tmp_path / "b.parquet").write_bytes(whole[:50])
    os.utime(tmp_path / "b.parquet", (0, 0))
    (tmp_path / "c.jsonl").write_text('{"n": 2}\n')
    assert follower.take(1) == [2]
    assert follower.notices == ["skipped_file"]
    assert follower.source.health().lag == {0: 0}


@pytest.mark.parametrize("whole_folder", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_no_record_is_lost_or_repeated_through_any_rotations_and_restarts(log, monkeypatch, seed, whole_folder):
    monkeypatch.setattr(text, "BLOCK_BYTES", 300)
    rng = random.Random(seed)
    log.write(1)
    follower = Follower(log.path.parent if whole_folder else log.path)
    follower.take(1)
    for _ in range(12):
        if stopped := rng.random() < 0.5:
            follower.stop()
        for _ in range(rng.randrange(4)):
            log.write(rng.randrange(80))
            rng.choice([log.rename, log.copy_and_truncate, log.compress, lambda: None])()
        if stopped:
            follower.resume()
        follower.batches += [follower.source.read(0) for _ in range(rng.randrange(6))]
    follower.take(log.count - len(numbers(follower.batches)))
    assert numbers(follower.batches) == list(range(log.count))
    assert [offset for batch in follower.batches for offset in batch.offsets] == list(range(log.count))
    assert follower.notices == []


class Clock:
    """Time passes only while the source sleeps, and a writer may act then."""

    def __init__(self):
        self.now, self.meanwhile = 0.0, lambda: None

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        self.meanwhile()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(follow, "time", clock := Clock())
    return clock


def test_a_batch_of_a_slow_file_is_filled_until_its_deadline(log, clock):
    log.write(1)
    clock.meanwhile = lambda: log.write(1)
    batch = Follower(log.path).source.read(0.5)
    assert clock.now == pytest.approx(0.5)
    assert numbers([batch]) == batch.offsets.tolist() == list(range(log.count))
    assert log.count > 5


def test_a_full_batch_does_not_wait_for_its_deadline(log, clock):
    log.write(1)
    clock.meanwhile = lambda: log.write(10_000)
    assert len(Follower(log.path).source.read(3600)) == 40_001
    assert clock.now < 1


def test_small_files_share_a_batch_and_bad_records_keep_their_numbers(tmp_path, clock):
    for number, content in enumerate(['{"n": 0}\n{"n": \n', "{{\n{{\n", '{"n": 4.5, "new": "x"}\n{\n{"n": 6}\n']):
        (tmp_path / f"{number}.jsonl").write_text(content)
    batch = Follower(tmp_path).source.read(0.5)
    assert batch.table.to_pydict() == {"n": [0, 4.5, 6], "new": [None, "x", None]}
    assert batch.offsets.tolist() == [0, 4, 6]
    assert [rejection.offset for rejection in batch.rejected] == [1, 2, 3, 5]


@pytest.mark.parametrize("second", [{"n": [[2.0]]}, {"n": [2], "b": [0], "c": [0]}])
@pytest.mark.parametrize("restart", [False, True])
def test_a_file_whose_columns_do_not_go_with_a_batch_begins_the_next(tmp_path, clock, second, restart):
    pq.write_table(pa.table({"n": [0, 1], "a": [0, 0]}), tmp_path / "0.parquet")
    pq.write_table(pa.table(second), tmp_path / "1.parquet")
    with closing(open_source(tmp_path, ReadSettings(limits=Limits(columns=3)), follow=True)) as source:
        source.open(None)
        assert numbers([source.read(0.5)]) == [0, 1]
        assert source.health().lag != {0: 0}
        if restart:
            source.open(json.loads(json.dumps(source.position())))
        batch = source.read(0.5)
        assert (batch.table.to_pydict(), batch.offsets.tolist()) == (second, [2])
        assert not len(source.read(0.5))


def test_the_records_before_an_unreadable_file_come_before_its_error(tmp_path, clock):
    (tmp_path / "0.csv").write_text("n,shop\n0,s\n")
    (tmp_path / "1.csv").write_bytes(b"%PDF-1.7\n")
    source = Follower(tmp_path).source
    assert numbers([source.read(0.5)]) == [0]
    with pytest.raises(InputError, match="PDF"):
        source.read(0.5)

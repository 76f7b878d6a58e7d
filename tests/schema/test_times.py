import json
from datetime import UTC, date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.ports import RECORD_TIME
from streamdrift.core.spans import DAY, to_micros
from streamdrift.schema import parse_instant
from streamdrift.schema.times import Clock
from streamdrift.settings.values import FitSettings
from tests.support.reading import batch_of
from tests.support.schemas import infer_schema

MOMENT = datetime(2024, 3, 25, 21, 5, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())


def fitted(columns, **options):
    batch = batch_of(**columns, x=[0.5] * len(next(iter(columns.values()))))
    schema = infer_schema(batch.table, FitSettings(time=",".join(columns), **options))
    return schema, schema.apply(batch).frame.times.tolist()


@pytest.mark.parametrize(
    "value",
    [
        *("2024-03-25T21:05:00Z", "2024-03-25 21:05", "2024-03-25T23:05:00+02:00", "2024-03-25 16:05:00 -0500"),
        *("2024-03-25T21:05:00.000000000Z", "2024-03-25 21:05:00,000", "2024-03-25 21:05:00 UTC", "2024/3/25 21:05"),
        *("2024-03-25T22:05:00+01:00[Europe/Berlin]", "20240325T210500Z", "20240325210500", 202403252105),
        *("25.03.2024 21:05", "25/03/2024 21:05:00", "3/25/2024 9:05 PM", "03-25-24 21:05", "25-Mar-2024 21:05"),
        *("March 25th, 2024 at 9:05 p.m.", "Mon, 25 Mar 2024 21:05:00 GMT", "25/Mar/2024:14:05:00 -0700"),
        *("Mon Mar 25 21:05:00 UTC 2024", "2024-03-25 17:05 EDT", "2024年3月25日 21:05"),
        *(SECONDS, SECONDS * 10**3, SECONDS * 10**6, SECONDS * 10**9, float(SECONDS), f"{SECONDS}.0", f"{SECONDS}000"),
        *(MOMENT, MOMENT.replace(tzinfo=None), MOMENT.astimezone(ZoneInfo("Asia/Tokyo"))),
    ],
    ids=str,
)
def test_a_time_is_read_in_any_usual_spelling(value):
    assert fitted({"t": [value, None]})[1] == [to_micros(MOMENT)]


@pytest.mark.parametrize("value", ["2024-03-25", "20240325", 20240325, "25 March 2024", date(2024, 3, 25)], ids=str)
def test_a_date_is_its_midnight(value):
    assert fitted({"t": [value]})[1] == [to_micros(datetime(2024, 3, 25))]


@pytest.mark.parametrize(
    "columns",
    [
        {"date": ["25/03/2024"], "time": ["21:05"]},
        {"date": [date(2024, 3, 25)], "time": [MOMENT.time()]},
        {"year": [2024], "month": ["3"], "day": [25.0], "hour": [21], "minute": [5]},
    ],
)
def test_several_columns_make_one_time(columns):
    assert fitted(columns)[1] == [to_micros(MOMENT)]


def test_the_zone_applies_only_to_times_without_one():
    values = ["2024-03-25 22:05", "2024-03-25T21:05Z", "25.03.2024 22:05", str(SECONDS)]
    assert fitted({"t": values}, timezone="Europe/Berlin")[1] == [to_micros(MOMENT)] * 4


@pytest.mark.parametrize(("telling", "month"), [("13/02/2024", 2), ("02/13/2024", 1)])
def test_one_telling_date_settles_day_and_month_for_every_row_and_later_batch(telling, month):
    schema, times = fitted({"t": ["01/02/2024", telling]})
    assert times[0] == to_micros(datetime(2024, month, 3 - month))
    assert schema.apply(batch_of(t=["01/02/2024"])).frame.times.tolist() == times[:1]


@pytest.mark.parametrize(
    ("values", "message", "remedy", "first"),
    [
        (["01/02/2024", "03/02/2024"], "01/02/2024.*--time-format dmy", "mdy", datetime(2024, 1, 2)),
        (["13/02/2024", "02/14/2024"], "day first.*month first", "dmy", datetime(2024, 2, 13)),
        ([45376.5], "--time-format excel", "excel", datetime(2024, 3, 25, 12)),
        (["day 085 of 2024"], '"day 085 of 2024".*--time-format', "day %j of %Y", datetime(2024, 3, 25)),
    ],
)
def test_an_ambiguous_time_names_the_option_that_settles_it(values, message, remedy, first):
    with pytest.raises(InputError, match=message):
        fitted({"t": values})
    assert fitted({"t": values}, time_format=remedy)[1][0] == to_micros(first)


def test_a_record_without_a_time_is_rejected_with_its_values():
    schema, _ = fitted({"t": ["2024-03-25"]})
    bad = ["2024-02-30", "2024-03-25 25:00", "soon", None, "1e300", "13/02/2024"]
    frame, rejected, _ = schema.apply(batch_of(t=["2024-03-25", *bad], x=range(7)))
    assert frame.offsets.tolist() == [0]
    assert [(each.reason, each.offset) for each in rejected] == [("time", offset) for offset in range(1, 7)]
    assert json.loads(rejected[2].payload) == {"t": "soon", "x": 3}


def test_a_topics_own_timestamps_are_the_default_time():
    assert infer_schema(pa.table({RECORD_TIME: [MOMENT], "x": [0.5]})).time == RECORD_TIME
    assert infer_schema(pa.table({RECORD_TIME: [MOMENT.isoformat()], "x": [0.5]})).time is None


def test_instants_in_options():
    assert parse_instant("2024-03-25 22:05", "Europe/Berlin") == to_micros(MOMENT)
    assert parse_instant("7d", now=10 * DAY) == 3 * DAY
    with pytest.raises(SettingsError, match="day or the month"):
        parse_instant("01/02/2024")
    with pytest.raises(SettingsError, match="--since"):
        parse_instant("last week", option="--since")
    with pytest.raises(SettingsError, match="--time-format"):
        Clock(("t",), "YYYY-MM-DD")


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.datetimes(datetime(1975, 1, 1), datetime(2200, 1, 1)), st.integers(-14 * 60, 14 * 60))
def test_every_spelling_agrees_with_pythons_calendar(wall, minutes):
    moment = wall.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    patterns = ["%d/%m/%Y %H:%M:%S.%f %z", "%b %d, %Y %I:%M:%S.%f %p %z", "%Y%m%dT%H%M%S.%f%z"]
    spellings = [moment.isoformat(), str(to_micros(moment) * 1000), *map(moment.strftime, patterns)]
    assert Clock(("t",), "dmy").read([pa.array(spellings)]).tolist() == [to_micros(moment)] * 5

import numpy as np
import pandas as pd
import pytest

import streamdrift
from tests.support import segmented
from tests.support.answering import answered, day, last_answer, new_monitor, rerun, shop_days, shop_reference, told
from tests.support.scored import scored
from tests.support.shop import broken, hundredfold, lives, of_kind, shop


def expect(since, until):
    return {"action": "expect", "since": day(since), "until": day(until), "note": "sale"}


def sale(rows):
    more = pd.concat(rows.assign(score=rows.score + each / 1000) for each in range(6))
    return more.assign(amount=(more.amount / 20).round(2), member=True)


def closed(rows):
    return rows[:0]


@pytest.mark.parametrize("change", [sale, closed])
@pytest.mark.parametrize("end", [22.6, 23, 25])
def test_an_expected_period_does_not_page_nor_does_its_end(change, end):
    log = broken(shop_days(10), 22.25, end, change)
    assert lives(answered(log))
    assert lives(answered(log, (21, expect(22.25, end)))) == []


def test_what_was_expected_once_is_no_part_of_the_baseline():
    log = broken(broken(shop_days(12), 22, 25, sale), 29.5, 30, sale)
    steps = (21, expect(22, 25)), (22.5, {"action": "mark"})
    events = answered(log, *steps)
    assert [round(opened, 1) for _, opened, _, _ in lives(events)] == [29.5]
    assert told(answered(log, *steps, restart=True)) == told(events) == told(rerun(log, events))


@pytest.mark.usefixtures("worded")
def test_a_break_right_after_it_pages_and_one_that_began_in_it_is_held_against_the_time_before():
    log = broken(shop_days(), 22.3, 23, hundredfold)
    events = answered(log, (22, expect(22.25, 22.5)))
    [opened] = of_kind(events, "break_opened")
    assert opened.time == day(22.5) + pd.Timedelta(hours=1)
    usual = log.amount[(log.ts >= day(21.25)) & (log.ts < day(22.25))].median()
    sentence = opened.signals[0].description
    assert sentence.endswith("in the 24 hours before the expected period")
    assert float(sentence.split("against ")[1].removeprefix("about ").split()[0]) == pytest.approx(usual, rel=0.05)


def test_one_that_begins_now_closes_the_open_break_at_once():
    monitor, log = new_monitor(), broken(shop_days(), 22.5, 23, sale)
    monitor.update(log[log.ts < day(22.6)])
    answer, *others = monitor.answer({"action": "expect", "for": "10h"})
    assert {(each.details["reason"], each.details["answer"]) for each in of_kind(others, "break_closed")} == {
        ("muted", answer.id)
    }
    assert (monitor.snapshot().breaks, monitor.snapshot().expected) == ((), True)
    assert lives(monitor.update(log[log.ts >= day(22.6)])) == []
    assert (monitor.snapshot().answers, monitor.snapshot().expected) == ((), False)


def test_a_past_period_is_taken_out_of_the_baseline_even_when_it_has_settled():
    log = broken(broken(shop_days(12), 21.5, 25, sale), 29.5, 30, sale)
    events = answered(log, (25.02, expect(21.5, 25)))
    assert [round(opened, 1) for _, opened, _, _ in lives(events) if opened > 25] == [29.5]
    assert told(rerun(log, events)) == told(events) == told(answered(log, (25.02, expect(21.5, 25)), restart=True))


def test_a_past_period_closes_what_began_in_it_and_nothing_else():
    log = broken(broken(shop_days(), 22.25, 22.9, hundredfold), 21.9, 23.5, lambda rows: rows.assign(age=np.nan))
    events = answered(log, (22.93, expect(22.25, 22.9)))
    assert [(name, reason) for name, _, _, reason in lives(events)] == [("age", "recovered"), ("amount", "muted")]


def test_a_period_of_the_reference_can_be_declared_before_the_first_record():
    def cheap(rows):
        return rows.assign(amount=(rows.amount / 5).round(2))

    history = shop(0, 21)
    for start in (14.5, 15.5, 16.5, 17.5):
        history = broken(history, start, start + 0.3, cheap)
    reference = streamdrift.fit(history, time="ts", hop="1h")
    log = broken(shop_days(), 22.5, 23, cheap)
    untold, declared = (lives(answered(log, *steps, reference=reference)) for steps in ([], [(0, expect(14, 18))]))
    assert [name for name, opened, _, _ in untold if opened < 23] == []
    assert [name for name, opened, _, _ in declared if opened < 23] == ["amount"]


def test_an_undone_period_pages():
    log = broken(shop_days(), 23.5, 24, hundredfold)
    assert len(lives(answered(log, (22, expect(23, 25)), (22.5, last_answer)))) == 1


def test_holidays_are_whole_days_in_the_references_zone_from_an_option_or_an_answer():
    # The third Monday of January, in New York.
    first, end = 14 + 5 / 24, 15 + 5 / 24
    reference = streamdrift.fit(shop(2, 14), time="ts", hop="1h", timezone="America/New_York")
    log = broken(broken(shop(14, 18), first, end, closed), end + 0.5, end + 0.7, hundredfold)
    assert [name for name, *_ in lives(answered(log, reference=reference))] == ["volume", "amount"]
    by_option = answered(log, reference=reference, holidays="us")
    by_answer = answered(log, (0, {"action": "expect", "holidays": "US"}), reference=reference)
    assert [name for name, *_ in lives(by_option)] == ["amount"]
    assert told(by_option) == told(by_answer)[1:]
    assert told(rerun(log, by_answer, reference)) == told(by_answer)
    monitor = new_monitor(reference, holidays="US")
    monitor.update(log[:100])
    [standing] = monitor.snapshot().answers
    assert (standing.id, standing.since, standing.until) == (
        "holidays",
        day(14) + pd.Timedelta(hours=5),
        day(15) + pd.Timedelta(hours=5),
    )


def test_a_reference_leaves_out_its_holidays_and_keeps_the_option(tmp_path):
    history = shop(0, 21)
    streamdrift.fit(history, time="ts", hop="1h", holidays="US").save(tmp_path / "r.sdref")
    reference = streamdrift.load(tmp_path / "r.sdref")
    assert reference.rows == (~history.ts.dt.day.isin([1, 15])).sum()
    assert "The public holidays of US were left out: 2024-01-01, 2024-01-15." in reference.notes
    assert [each.holidays for each in new_monitor(reference).snapshot().answers] == ["US"]
    assert new_monitor(reference, holidays="none").snapshot().answers == ()


def drift(events):
    return [(each.event, each.details.get("reason")) for each in of_kind(events, "incident_opened", "incident_closed")]


def rows(count, seed, x=0.0, y=0.0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame({"x": rng.normal(x, size=count), "y": rng.normal(y, size=count)})


@pytest.fixture(scope="module")
def counted():
    return streamdrift.fit(rows(10_000, 0), hop="100rows")


def test_no_incident_opens_for_it_and_one_that_was_open_stays(counted):
    period = {"action": "expect", "since": 2000, "until": 4000}
    for before, opened in ((0, []), (0.5, [("incident_opened", None)])):
        monitor = new_monitor(counted)
        monitor.answer(period)
        events = monitor.update(pd.concat([rows(2000, 1, before), rows(2000, 2, 0, 5), rows(6000, 3, before)]))
        assert drift(events) == opened
        assert "y" not in {signal.column for event in events for signal in event.signals}


def test_a_past_period_closes_the_incident_that_it_opened(counted):
    monitor, log = new_monitor(counted), pd.concat([rows(2000, 1), rows(1000, 2, 3), rows(6000, 3)])
    events = monitor.update(log[:3150]) + monitor.answer({"action": "expect", "since": 2000, "for": "1000rows"})
    events += monitor.update(log[3150:]) + monitor.finish()
    assert drift(events) == [("incident_opened", None), ("incident_closed", "muted")]
    assert told(rerun(log, events, counted)) == told(events)


def test_the_labels_of_an_expected_period_show_no_fall_in_performance():
    reference = streamdrift.fit(scored(20_000, 0), probabilities="p", label="y", id="id", hop="200rows")
    plain, told_of = new_monitor(reference), new_monitor(reference)
    told_of.answer({"action": "expect", "since": 0, "until": 2000})
    batches = scored(2000, 1, flip=0.4), scored(6000, 2, first=2000)
    assert drift([event for batch in batches for event in plain.update(batch)])
    assert not drift([event for batch in batches for event in told_of.update(batch)])


def test_times_serve_where_windows_are_counted_in_records():
    reference, log = (
        shop_reference(hop="60rows"),
        broken(broken(shop_days(), 22.3, 22.8, hundredfold), 24.5, 24.8, hundredfold),
    )
    events = answered(log, (22, expect(22.3, 22.8)), reference=reference)
    assert [int(opened) for _, opened, _, _ in lives(events)] == [24]
    assert told(rerun(log, events, reference)) == told(events)


@pytest.mark.parametrize("pace", segmented.HOPS)
def test_segments_neither_page_nor_learn_in_it(pace):
    log, reference = segmented.stream()[1], segmented.fitted(pace)
    during = segmented.during(log, "m2", "m7", start=day(15.3), hours=53)
    log = segmented.scaled(log, during | segmented.during(log, "m2", start=day(18.2), hours=8))
    log = log[~segmented.during(log, "m1", start=day(15.3), hours=53)]
    steps = (15, expect(15.3, 17.51)), (16, {"action": "mark"})
    events = answered(log, *steps, reference=reference)
    assert segmented.pages(events) == [({"market": "m2"}, "x0")]
    assert lives(events)[0][1] > 18.2
    assert told(answered(log, *steps, reference=reference, restart=True)) == told(events)


@pytest.mark.usefixtures("worded")
def test_a_fault_that_outlasts_a_long_period_is_not_held_against_its_own_records():
    log = broken(shop_days(8), 23, 99, hundredfold)
    # The period ends on a Saturday, when the shop is closed.
    [opened] = of_kind(answered(log, (22, expect(22.5, 26.5))), "break_opened")
    assert opened.signals[0].description.startswith("amount: about 100 times its usual size")
    usual = opened.signals[0].description.removesuffix(" in the reference").rpartition(" ")[2]
    assert float(usual) == pytest.approx(shop(0, 21).amount.median(), rel=0.05)

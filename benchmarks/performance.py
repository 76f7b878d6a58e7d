"""The `performance` signal of real models: false alarms and delays. docs/benchmarks/harm.md has the results.

python -m benchmarks.performance --data DIR [TASK ...] [--seeds 0] [--dump runs.csv]
"""

import argparse

import numpy as np
import pandas as pd
from scipy import stats

import streamdrift
from benchmarks.false_alarms import hours, table
from benchmarks.models import gathered, parse
from benchmarks.streams import MONDAY, redealt
from benchmarks.trials import DAY, HOUR
from benchmarks.upstream import untouched

BUDGET_DAYS, FOLLOWED_DAYS, SHARES = 30, 5, (0.05, 0.2)


def alarms(reference, log):
    """When a `performance` signal opens or joins an incident, and the incident. Labels come inside the records."""
    monitor, found, standing = streamdrift.Monitor(reference, false_alarm_every=f"{BUDGET_DAYS}d"), [], False
    for event in monitor.update(log) + monitor.finish():
        if event.event.startswith("incident_"):
            present = event.event != "incident_closed" and any(each.kind == "performance" for each in event.signals)
            found += [(event.time, event.incident)] if present and not standing else []
            standing = present
    return found


def shuffled(deployment, days, rng):
    """A reference and a stream of whole days drawn from the same scored log, each on its own weekday."""
    log, first = pd.concat([deployment.past, deployment.future]), deployment.task.reference_days
    clock = log.pop("ts").dt.tz_convert(deployment.task.timezone).dt.tz_localize(None)
    monday = clock.iloc[0].normalize() - clock.iloc[0].weekday() * DAY
    log = redealt(log, (clock - monday).dt.total_seconds().to_numpy().astype(int))(rng, first + days)
    early = log.ts < MONDAY + first * DAY
    return log[early], log[~early]


def flipped(deployment, log, onset, share, rng):
    """From the onset on, that share of the labels become another class, or for a regression another record's."""
    y = log.y.to_numpy()
    classes = deployment.classes
    other = (y + rng.integers(1, classes, len(y))) % classes if classes else rng.permutation(y)
    return log.assign(y=np.where((log.ts >= onset) & (rng.random(len(y)) < share), other, y))


def trial(deployment, days, rng):
    past, quiet = shuffled(deployment, days, rng)
    # Shuffled days bear the wall clock's times.
    reference, rows = deployment.fit(past, "UTC"), []
    runs = [("true order", deployment.reference, deployment.past, untouched(deployment, days))]
    for stream, fitted, before, log in (*runs, ("shuffled", reference, past, quiet)):
        found = alarms(fitted, log)
        daily = [deployment.losses(day, before)[-1] > 1 for _, day in log.groupby(log.ts.dt.floor("D"))]
        counts = {"alarms": len(found), "incidents": len({incident for _, incident in found})}
        rows.append({"stream": stream, "days": days, **counts, "harmed_days": sum(daily), "times": str(found)})
    for share in SHARES:
        onset = quiet.ts.iloc[0].floor("D") + rng.integers(48, 120) * HOUR
        log = flipped(deployment, quiet[quiet.ts < onset + FOLLOWED_DAYS * DAY], onset, share, rng)
        delays = [(time - onset) / HOUR for time, _ in alarms(reference, log) if time > onset]
        loss = deployment.losses(log[log.ts >= onset], past)[-1]
        rows.append({"stream": f"flipped {share:.0%}", "loss": loss, "delay_hours": min(delays, default=np.nan)})
    return pd.DataFrame(rows)


def _line(name, rows):
    # The log in its true order is the same for every seed.
    true = rows[(rows.stream == "true order") & (rows.seed == rows.seed.iloc[0])]
    quiet = rows[rows.stream == "shuffled"]
    count, allowed = quiet.alarms.sum(), quiet.days.sum() / BUDGET_DAYS
    low, high = stats.gamma.ppf(0.025, count) if count else 0.0, stats.gamma.ppf(0.975, count + 1)
    cells = [name, f"{true.harmed_days.sum():.0f} of {true.days.sum():.0f}"]
    cells += [f"{true.incidents.sum():.0f}", f"{true.alarms.sum():.0f}", f"{count:.0f} in {quiet.days.sum():.0f} days"]
    cells += [f"{count / allowed:.2f} ({low / allowed:.2f}-{high / allowed:.2f})"]
    for share in SHARES:
        runs = rows[rows.stream == f"flipped {share:.0%}"]
        cells += [f"{runs.loss.median():.1f}", hours([None if np.isnan(each) else each for each in runs.delay_hours])]
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    options = parse(parser, days=91)
    rows = gathered(options, "performance", trial)
    if options.dump:
        rows.to_csv(options.dump, index=False)
    header = ["Task", "True order: harmed days", "incidents", "alarms", "Shuffled: alarms", "over the budget"]
    header += [cell for share in SHARES for cell in (f"{share:.0%} flipped: loss in limits", "delay")]
    table(header, [_line(*each) for each in (*rows.groupby("task", sort=False), ("**All**", rows))])


if __name__ == "__main__":
    main()

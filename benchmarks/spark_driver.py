"""What labels cost Spark's driver for each record: the join and the tallies, without Spark's own transfer.

python -m benchmarks.spark_driver
"""

import time

import numpy as np
import pyarrow as pa

import streamdrift
from streamdrift.diagnosis.quality.join import CAPACITY, Predictions, hash_ids
from tests.support.scored import OPTIONS, scored

BUNDLE, BUNDLES, HOP_BUNDLES = CAPACITY // 4, 80, 2


def seconds_a_record(reference, late_bundles):
    """With None, the labels come with the predictions."""
    court = streamdrift.Monitor(reference).analyst.court
    measurer, table, spent = court.gauge.measurer, scored(BUNDLE, 1), 0.0
    chances, truth = table["p"].to_numpy(), table["y"].to_numpy().astype(np.float64)
    outputs = np.round(chances), np.column_stack([1 - chances, chances])

    def ids(bundle):
        return pa.array(np.arange(bundle * BUNDLE, (bundle + 1) * BUNDLE)).cast(pa.string())

    for bundle in range(BUNDLES):
        records = Predictions(hash_ids(ids(bundle)), *outputs, truth if late_bundles is None else truth * np.nan, 0)
        labels = None if late_bundles is None else pa.table({"id": ids(bundle - late_bundles), "y": table["y"]})
        started = time.process_time()
        if labels is not None:
            court.add_labels(labels, None)
        measurer.observe(records, np.full(BUNDLE, bundle // HOP_BUNDLES))
        if (bundle + 1) % HOP_BUNDLES == 0:
            measurer.take([bundle // HOP_BUNDLES], [(bundle + 1) * BUNDLE])
            measurer.score(bundle // HOP_BUNDLES)
        spent += time.process_time() - started
    assert len(measurer.book), "nothing was measured"
    return spent / (BUNDLE * BUNDLES)


def main():
    reference = streamdrift.fit(scored(20_000, 0), **OPTIONS)
    for name, late in (("In the records, or joined by Spark", None), ("By id, 500,000 records later", 20)):
        print(f"| {name} | {seconds_a_record(reference, late) * 1e6:.1f} µs |")


if __name__ == "__main__":
    main()

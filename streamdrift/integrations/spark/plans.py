"""The Kafka sources of a DataFrame. Spark has no public way to read or set their options once it is loaded."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

# Spark's option names are not case-sensitive. Here they are in lower case.
Options = dict[str, str]


def kafka_options(frame: Any) -> list[Options]:
    """Those of each Kafka source that the DataFrame reads."""
    if not hasattr(frame, "_jdf"):
        return []
    leaves = _items(frame._jdf.queryExecution().analyzed().collectLeaves())
    return [options for leaf in leaves if (options := _options(leaf)) is not None]


def with_options(frame: Any, change: Callable[[Options], Options]) -> Any:
    """The same DataFrame, with each Kafka source loaded again under its changed options."""
    if all(change(options) == options for options in kafka_options(frame)):
        return frame
    session = frame.sparkSession

    def rebuilt(node: Any) -> Any:
        if (options := _options(node)) is None:
            children = [rebuilt(child) for child in _items(node.children())]
            return node.withNewChildren(session._jvm.PythonUtils.toSeq(children))
        reader = session.readStream if node.isStreaming() else session.read
        fresh = reader.format("kafka").options(**change(options)).load()._jdf.queryExecution().analyzed()
        fresh = fresh.collectLeaves().head()
        # The rest of the plan refers to the columns by their ids.
        parts = session.sparkContext._gateway.new_array(session._jvm.Object, fresh.productArity())
        for at in range(len(parts)):
            parts[at] = node.output() if fresh.productElementName(at) == "output" else fresh.productElement(at)
        return fresh.makeCopy(parts)

    plan = rebuilt(frame._jdf.queryExecution().analyzed())
    return type(frame)(session._jvm.org.apache.spark.sql.classic.Dataset.ofRows(session._jsparkSession, plan), session)


def committed_only(options: Options) -> Options:
    """By default Spark also reads aborted transactions, which `streamdrift watch` does not."""
    return {"kafka.isolation.level": "read_committed", **options}


def from_the_start(options: Options) -> Options:
    """Where a query has no checkpoint yet."""
    others = {name: value for name, value in options.items() if not name.startswith("starting")}
    return {**others, "startingoffsets": "earliest"}


def starts_early(options: Options) -> bool:
    """Whether a stream without a checkpoint reads what its topics already hold."""
    return any(name.startswith("starting") and value.lower() != "latest" for name, value in options.items())


def between(options: Options, offsets: Mapping[str, Mapping[int, tuple[int, int]]]) -> Options:
    """Those that read, with a stream's client, the first to the last offset of some partitions of some topics."""
    kept = {name: value for name, value in options.items() if name.startswith("kafka") or name == "includeheaders"}

    def bounds(side: int) -> str:
        return json.dumps({name: {at: span[side] + side for at, span in own.items()} for name, own in offsets.items()})

    assigned = json.dumps({name: list(own) for name, own in offsets.items()})
    chosen = {"assign": assigned, "startingoffsets": bounds(0), "endingoffsets": bounds(1)}
    return kept | chosen | {"failondataloss": "false"}


def _options(node: Any) -> Options | None:
    if node.nodeName() == "StreamingRelationV2" and _is_kafka(node.table()):
        return dict(node.extraOptions())
    if node.nodeName() == "LogicalRelation" and _is_kafka(relation := node.relation()):
        field = relation.getClass().getDeclaredField("sourceOptions")
        field.setAccessible(True)
        return {pair._1().lower(): pair._2() for pair in _items(field.get(relation))}
    return None


def _is_kafka(source: Any) -> bool:
    return bool(source.getClass().getName().startswith("org.apache.spark.sql.kafka010."))


def _items(collection: Any) -> Iterator[Any]:
    items = collection.iterator()
    while items.hasNext():
        yield items.next()

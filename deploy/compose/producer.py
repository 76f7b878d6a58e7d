"""Generated orders for the Compose stack. In every cycle, amounts come in cents for the last third of the records."""

import argparse
import itertools
import json
import os
import random
import time

from kafka import KafkaProducer


def order(rng: random.Random, number: int, broken: bool) -> dict[str, object]:
    items = 1 + int(rng.expovariate(0.5))
    amount = items * rng.lognormvariate(2.5, 0.6)
    return {
        "order_id": f"o-{number}",
        "items": items,
        "amount": round(amount * (100 if broken else 1), 2),
        "country": rng.choices(["DE", "FR", "GB", "US"], [3, 2, 2, 5])[0],
        "returning": rng.random() < 0.4,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--history", type=int, default=30_000, help="healthy records sent at once, to learn from")
    parser.add_argument("--cycle", type=int, default=36_000, help="records in one cycle")
    parser.add_argument("--cycles", type=int, help="stop after this many")
    parser.add_argument("--rate", type=float, default=100, help="records a second")
    options = parser.parse_args()
    producer, rng = KafkaProducer(bootstrap_servers=os.environ["BROKER"], linger_ms=50), random.Random()
    end = None if options.cycles is None else options.history + options.cycles * options.cycle
    for number in itertools.islice(itertools.count(), end):
        live = number - options.history
        broken = live >= 0 and live % options.cycle >= options.cycle * 2 / 3
        producer.send(os.environ["TOPIC"], json.dumps(order(rng, number, broken)).encode())
        if live >= 0 and live % 10 == 0:
            time.sleep(10 / options.rate)
    producer.flush()
    producer.close()


if __name__ == "__main__":
    main()

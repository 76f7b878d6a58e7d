"""A break and a drift incident from start to finish, on generated data and through the real engine."""

from rich.console import Console

from streamdrift.demo import images, orders
from streamdrift.demo.tour import tour


def run(kind: str, console: Console) -> None:
    """`kind` is "table" or "images"."""
    tour(images.story(console) if kind == "images" else orders.story(console), console)

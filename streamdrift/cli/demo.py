"""`streamdrift demo`."""

from streamdrift.cli.command import Command, Request
from streamdrift.core.errors import SettingsError


def run(request: Request) -> int:
    """See a break and an incident on generated data, with no server.

    Trains a small model, streams records with a daily cycle through the engine and breaks a column part-way.
    `streamdrift demo images` does the same with pictures, and needs the torch extra.
    """
    if request.arguments not in ((), ("table",), ("images",)):
        raise SettingsError(f'There is no demo "{" ".join(request.arguments)}". Choose from: table, images.')
    from rich.console import Console

    from streamdrift.demo import images, orders, tour

    console = Console()
    tour.tour((images if request.arguments == ("images",) else orders).story(console), console)
    return 0


COMMAND = Command("demo", run, "[table|images]", {}, configurable=False)

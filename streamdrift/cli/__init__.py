"""The `streamdrift` command. Its modules import the engine only when a command runs, so `--help` is quick."""

import contextlib
import gc
import os
import sys
import threading
from collections.abc import Sequence
from typing import NoReturn

import click

from streamdrift.cli import answers, check, compare, demo, explain, fit, inspect, replay, watch
from streamdrift.cli.terminal import log_to_stderr, trace
from streamdrift.core.display import printable
from streamdrift.core.errors import StreamdriftError

_INTERRUPTED = 130
_READER_LEFT = 141
# An import, or a poll of Kafka, makes thousands of objects at once. A collector that wakes every 700 finds them alive,
# takes them for long-lived, and so keeps going through the whole heap.
_COLLECT_AFTER_OBJECTS = 10_000


class _InGivenOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


def _show_kernels(context: click.Context, _option: click.Parameter, wanted: bool) -> None:
    if wanted:
        from streamdrift.kernels import compiled

        click.echo(library.copy if (library := compiled()) else "numpy")
        context.exit()


@click.group(
    "streamdrift",
    cls=_InGivenOrder,
    commands=[
        *(module.COMMAND for module in (fit, replay, watch, compare, explain)),
        *answers.COMMANDS,
        *(module.COMMAND for module in (inspect, check, demo)),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    epilog=(
        "Exit status: 0 done; 1 drift, with --fail-on-drift, or a break, with --fail-on-break; "
        "2 wrong usage or settings; 3 input or service failed."
    ),
)
@click.version_option(package_name="streamdrift", message="%(prog)s %(version)s")
@click.option(
    "--kernels",
    is_flag=True,
    expose_value=False,
    callback=_show_kernels,
    help="Show which compiled kernels run, or numpy for none, and exit.",
)
def group() -> None:
    """Watch the records that reach a model, and say when they break or drift.

    Start with `streamdrift demo`. Then fit a reference, replay an old log against it, and watch the live stream.
    """


def run(arguments: Sequence[str], *, alone: bool = False) -> int:
    """Run one command and return its exit status. Status 1 is a finding, so no failure may end with it.

    `alone` says that the process does nothing else.
    """
    try:
        with log_to_stderr(), group.make_context("streamdrift", list(arguments), obj=alone) as context:
            status = group.invoke(context)
        sys.stdout.flush()
        return int(status or 0)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        error.show()
        return 2
    except StreamdriftError as error:
        return _READER_LEFT if isinstance(error.__cause__, BrokenPipeError) else _fail(str(error), error.exit_status)
    except KeyboardInterrupt:
        return _fail("Interrupted.", _INTERRUPTED)
    except BrokenPipeError:
        return _READER_LEFT
    except OSError as error:
        return _fail(f"{error.filename or 'A file'} cannot be used: {error.strerror or error}.", 3)
    except MemoryError:
        return _fail("Out of memory. Narrow the input with --since, --until, --where or --ignore.", 3)
    except Exception as error:
        click.echo(trace(error), err=True)
        return _fail("This is a fault in streamdrift. Please report it with the lines above.", 3)


def main() -> NoReturn:
    gc.set_threshold(_COLLECT_AFTER_OBJECTS)
    status = run(sys.argv[1:], alone=True)
    if status == _READER_LEFT:
        # Python flushes standard output once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if threading.active_count() > 1:
        # All is saved by now. An orderly exit would wait for a classifier that still trains, or crash a blocked reader.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        os._exit(status)
    sys.exit(status)


def _fail(message: str, status: int) -> int:
    lines = [printable(line) for line in message.splitlines()]
    click.echo("\n".join(lines) if len(lines) > 1 else f"Error: {''.join(lines)}", err=True)
    return status

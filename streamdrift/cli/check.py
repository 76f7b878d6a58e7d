"""`streamdrift check`."""

import dataclasses
import logging

from streamdrift.cli.command import Command, Request
from streamdrift.cli.monitors import checked_monitors
from streamdrift.cli.terminal import say
from streamdrift.core.display import counted
from streamdrift.core.errors import SettingsError

logger = logging.getLogger(__name__)


def run(request: Request) -> int:
    """List every problem in a configuration, without connecting.

    It checks what watch needs: keys, values, environment variables, Kafka options, files and references.
    """
    paths = request.arguments
    if len(paths) != 1:
        raise SettingsError("check takes one configuration file: streamdrift check CONFIG.yaml")
    monitors = checked_monitors(dataclasses.replace(request, config_path=paths[0]), files_too=True)
    from streamdrift.service.live.checks import login_findings

    for name, settings in monitors.items():
        for finding in login_findings(settings):
            logger.warning(f"{name}: {finding.message}")
    say(f"{paths[0]} is valid, with {counted(len(monitors), 'monitor')}: {', '.join(monitors)}.")
    return 0


COMMAND = Command("check", run, "CONFIG.yaml", {"Options": ("name",)}, configurable=False)

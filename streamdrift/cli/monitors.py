"""The monitors that flags and a configuration file ask for, checked together."""

from streamdrift.cli.command import Request
from streamdrift.core.errors import SettingsError
from streamdrift.settings.options import Settings, merge


def checked_monitors(request: Request, *, files_too: bool = False) -> dict[str, Settings]:
    """Raises one SettingsError with every problem, each at its line of the configuration file if there is one."""
    from streamdrift.service.live import checks
    from streamdrift.settings.config import Problem, Section

    config = request.config()
    chosen = request.monitors(config)
    monitors = {name: Settings.of(merge(values, {**request.flags, "name": name})) for name, values in chosen.items()}
    sections = dict.fromkeys(monitors, Section())
    if config:
        sections = {name: config.monitors.get(name) or next(iter(config.monitors.values())) for name in monitors}
    findings = list(checks.process_findings(monitors))
    for name, settings in monitors.items():
        findings += [(name, each) for each in checks.watch_findings(settings, frozenset(sections[name].lines))]
        findings += [(name, each) for each in checks.file_findings(settings)] if files_too else []
    if config:
        config.refuse(
            *(Problem(sections[name].line_of(each.options, each.message), each.message) for name, each in findings)
        )
    elif findings:
        raise SettingsError("\n".join(each.message for _, each in findings))
    return monitors

"""The states of earlier releases, brought to today's format."""

from streamdrift.core.errors import InputError
from streamdrift.core.ports import State

STATE_VERSION = 2


def migrated(state: State) -> State:
    """The state that was given is left as it is."""
    if state["version"] > STATE_VERSION:
        raise InputError(f"The state has format {state['version']}, from a newer streamdrift. Upgrade to use it.")
    if state["version"] == 1:
        state = state | {"version": 2, "breaks": None, "timeline": state["timeline"] | {"ticks_until": None}}
    return state

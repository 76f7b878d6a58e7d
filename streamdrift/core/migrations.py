"""The version of each stored format, and every step from an older one. Readers know only today's.

No step changes what it is given.
"""

from streamdrift.core.errors import InputError
from streamdrift.core.ports import State

REFERENCE_VERSION = 2
# Of a monitor's state, and of the checkpoint around it.
STATE_VERSION = 2
# Of the SQLite tables that hold a checkpoint. There has been no other, so it has no step.
DATABASE_VERSION = 1


def migrated_reference(manifest: State, version: int) -> State:
    if version < 2:
        # `Reference.breaks` then chooses the probes from the reference's sample.
        manifest = manifest | {"breaks": None}
    return manifest


def migrated_monitor(state: State) -> State:
    """For what `Monitor.state` gave. Raises InputError for that of a newer release."""
    if state["version"] > STATE_VERSION:
        raise InputError(f"The state has format {state['version']}, from a newer streamdrift. Upgrade to use it.")
    if state["version"] < 2:
        state = state | {"version": 2, "breaks": None, "timeline": state["timeline"] | {"ticks_until": None}}
    return state


def migrated_checkpoint(checkpoint: State) -> State:
    """`watch` keeps its monitor under `engine`, and Spark at the top. There is none while a reference is learnt."""
    engine: State = checkpoint.get("engine", checkpoint)
    if "monitor" not in engine:
        return checkpoint
    version, engine = engine["monitor"]["version"], engine | {"monitor": migrated_monitor(engine["monitor"])}
    if version < 2:
        engine["history"] = engine["history"] | {"breaks": {"entries": [], "stretches": []}, "warming_up": None}
    return checkpoint | {"engine": engine} if "engine" in checkpoint else engine

"""The version of each stored format, and every step from an older one. Readers know only today's.

No step changes what it is given.
"""

from streamdrift.core.errors import InputError
from streamdrift.core.ports import State

REFERENCE_VERSION = 3
# Of a monitor's state, and of the checkpoint around it.
STATE_VERSION = 3
# Of the SQLite tables that hold a checkpoint. There has been no other, so it has no step.
DATABASE_VERSION = 1


def migrated_reference(manifest: State, version: int) -> State:
    if version < 2:
        # `Reference.breaks` then chooses the probes from the reference's sample.
        manifest = manifest | {"breaks": None}
    if version < 3:
        # Columns are read, and text is pooled, as when the reference was fitted.
        schema = manifest["schema"]
        fields = [field | {"notation": "basic", "unit": None} for field in schema["fields"]]
        schema = schema | {"fields": fields, "clock": schema["clock"] and schema["clock"] | {"digits": None}}
        encoders = [each | {"steps": list(map(_with_basic_pooling, each["steps"]))} for each in manifest["encoders"]]
        manifest = manifest | {"schema": schema, "encoders": encoders}
    return manifest


def _with_basic_pooling(step: State) -> State:
    if step["stage"] == "repeats":
        return step | {"step": _with_basic_pooling(step["step"])}
    return step | {"basic_pooling": True} if step["stage"] == "model" else step


def migrated_monitor(state: State) -> State:
    """For what `Monitor.state` gave. Raises InputError for that of a newer release."""
    if state["version"] > STATE_VERSION:
        raise InputError(f"The state has format {state['version']}, from a newer streamdrift. Upgrade to use it.")
    if state["version"] < 2:
        state = state | {"version": 2, "breaks": None, "timeline": state["timeline"] | {"ticks_until": None}}
    if state["version"] < 3:
        timeline = state["timeline"] | {"paces": [], "counts": [0, 0, 0], "blind": None}
        breaks = state["breaks"] and state["breaks"] | {
            "stream": state["breaks"]["stream"] | {"former": None, "longest_gap": None}
        }
        # The judge works out the course of each alarm from the closed panes.
        decider = state["decider"] | {"judge": state["decider"]["judge"] | {"courses": []}}
        state = state | {"version": 3, "timeline": timeline, "decider": decider, "breaks": breaks, "guard": None}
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

"""Inferring a schema from the reference, one batch at a time."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamdrift.core.display import IGNORED
from streamdrift.core.errors import InputError, SettingsError
from streamdrift.core.ports import RECORD_TIME, Batch
from streamdrift.schema import elements, inference, names, notes, paths, progression
from streamdrift.schema.clock_survey import ClockSurvey
from streamdrift.schema.counts import Store
from streamdrift.schema.evidence import Evidence
from streamdrift.schema.fields import EMPTY, EVENT_TIME, IDENTITY, Field, Role
from streamdrift.schema.inner import DATA_KEYS, Inner
from streamdrift.schema.lists import Opening
from streamdrift.schema.profile import Profile
from streamdrift.schema.schema import Schema
from streamdrift.schema.segment_columns import check_choice, segment_field, segment_notes
from streamdrift.schema.times import Clock
from streamdrift.settings.values import FitSettings, Limits
from streamdrift.tables.flat import check_columns

_CALENDAR = {"year": (1900, 2200), "month": (1, 12), "day": (1, 31)}


class Survey:
    """Looks at every batch of a reference, in memory that does not grow with its length, and then gives its schema.

    The text of a column that is to stay `whole` is opened only if its type says so. The counts of columns with many
    values are kept in the `store`.
    """

    def __init__(
        self,
        settings: FitSettings,
        limits: Limits = Limits(),
        whole: Callable[[str], bool] = lambda _: False,
        store: Store | None = None,
    ) -> None:
        for column, written in settings.type.items():
            inference.parse_type(written, column)
        Clock((), settings.time_format)
        self._settings, self._limits, self._store = settings, limits, store
        self._profiles: dict[str, Profile] = {}
        self._skipped: set[str] = set()
        self._inner = Inner(settings, limits, self._count_inner, whole)
        self._time: tuple[str, ...] = ()
        self._clock: ClockSurvey | None = None
        self._rows = self._rejected = 0
        self._first_rejection = ""

    def add(self, batch: Batch) -> None:
        self._rejected += len(batch.rejected)
        if batch.rejected and not self._first_rejection:
            self._first_rejection = batch.rejected[0].detail or batch.rejected[0].reason
        if not (rows := len(batch)):
            return
        self._rows += rows
        self._meet(table := self._inner.with_named(batch.table))
        found = names.Columns(table, self._profiles)
        for name in [name for name in self._profiles if name in found]:
            if self._count(name, array := found.get(name, rows)):
                self._inner.add(name, array)
        if self._clock:
            self._clock.add([found.get(name, rows) for name in self._time])

    def close(self) -> None:
        """Lets go of the values and the store. A survey is part of a cycle, and would keep them until a collection."""
        self._profiles.clear()
        self._store = None

    def _count(self, name: str, array: pa.Array) -> bool:
        """Whether the column is looked at."""
        if name not in self._skipped and not self._inner.is_taken_apart(name, profile := self._profiles[name]):
            profile.add(array)
        return name not in self._skipped

    def _count_inner(self, name: str, array: pa.Array) -> bool:
        if name not in self._profiles:
            self._admit([name])
        return self._count(name, array)

    def _admit(self, new: list[str]) -> set[str]:
        """Returns those that are declared."""
        settings = self._settings
        check_columns(len(self._profiles) + len(new), self._limits)
        declared = {
            name
            for pattern, written in settings.type.items()
            for name in names.matching(pattern, new, elements=False)
            if inference.parse_type(written, name)[0] not in inference.OPENING
        }
        segments = {name for pattern in settings.segment for name in names.matching(pattern, new, elements=False)}
        self._profiles |= {name: Profile(name in declared or name in segments, self._store) for name in new}
        self._skipped |= {name for pattern in settings.ignore for name in names.matching(pattern, new)}
        outputs = [*settings.probabilities, *filter(None, (settings.prediction, settings.label))]
        self._skipped -= {name for wanted in outputs for name in names.matching(wanted, new, elements=False)}
        return declared

    def _meet(self, table: pa.Table) -> None:
        settings, present = self._settings, set(table.column_names)
        # A second spelling of a known name is the same column, unless one table has both.
        absent = [name for name in self._profiles if name not in present]
        new = [name for name in table.column_names if name not in self._profiles and not names.find(name, absent)]
        if not new:
            return
        declared = self._admit(new)
        stamped = RECORD_TIME in new and pa.types.is_timestamp(table.schema.field(RECORD_TIME).type)
        if self._clock is None and (wanted := settings.time or (RECORD_TIME if stamped else None)):
            columns = [names.find(name, self._profiles) for name in names.time_columns(wanted, self._profiles)]
            if all(columns):
                self._time = tuple(filter(None, columns))
                self._clock = ClockSurvey(Clock(self._time, settings.time_format, settings.timezone), settings.private)
                self._skipped.update(set(self._time) - declared)

    def schema(self, *, uses_times: bool = True) -> Schema:
        """Raises SettingsError for a column that the data lacks, and InputError if nothing can be monitored."""
        if not self._rows:
            cause = f" All {self._rejected:,} were rejected; the first: {self._first_rejection}." * bool(self._rejected)
            raise InputError(f"The data has no records.{cause} Check the input, and any --since, --until or --where.")
        settings, inner = self._settings, self._inner
        inner.finish()
        for profile in self._profiles.values():
            profile.finish()
        inner.check_declared(self._profiles, self._skipped)
        known = {name: self._profiles[name] for name in inner.columns(self._profiles)}
        for name in names.time_columns(settings.time, known) if settings.time else ():
            inner.refuse_drawn({names.one(name, known, "--time"): "--time"})
        if len(self._time) > 6:
            raise SettingsError("--time takes at most six columns: year, month, day, hour, minute and second.")
        clock = self._clock.clock(uses_times=uses_times) if self._clock else None
        identity = names.one(settings.id, known, "--id") if settings.id else None
        private = inner.private(settings.private, known)
        private |= {name for name in inner.holders(private) if name in known and not inner.kind(name, known[name])}
        declared = {
            name: written
            for pattern, written in settings.type.items()
            if inference.parse_type(written, pattern)[0] not in inference.OPENING
            for name in names.several([pattern], known, "--type", elements=False)
        }
        roles = self._roles(known)

        reasons = dict.fromkeys(self._calendar() - set(declared), "is part of a date")
        reasons |= {name: inference.INDEX for name in progression.row_indices(known) if name not in declared}
        reasons |= {RECORD_TIME: inference.TIME}
        reasons |= dict.fromkeys(names.several(settings.ignore, known, "--ignore"), IGNORED)
        reasons |= dict.fromkeys(set(self._time) - set(declared), EVENT_TIME)
        reasons |= {identity: IDENTITY} if identity else {}
        label = next((paths.general(name) for name, role in roles.items() if role == "label"), None)
        reasons |= {label: "may be the label"} if label and inner.is_drawn(label) else {}
        segments = names.several(settings.segment, known, "--segment", elements=False)
        options = {name: "--probabilities" if role == "probability" else f"--{role}" for name, role in roles.items()}
        inner.refuse_drawn(dict.fromkeys(segments, "--segment") | options | ({identity: "--id"} if identity else {}))
        check_choice(segments, private, reasons | dict.fromkeys(self._time, EVENT_TIME) | roles)
        segmented = {name: segment_field(name, known[name], declared.get(name), self._rows) for name in segments}
        fields: dict[str, Field] = {}
        left_out: dict[str, str] = {}
        times = self._clock.first_times(clock) if self._clock and clock else None
        # Probabilities keep the order in which they were named, since that is the order of the classes.
        for name in [*(name for name in known if name not in roles), *roles]:
            field = Field(name, "number", roles.get(name, "input"), private=name in private, drawn=inner.is_drawn(name))
            skipped = name in reasons and name not in roles
            found = segmented.get(name) or (
                reasons[name] if skipped else self._complete(field, declared, fields, times)
            )
            if isinstance(found, Field):
                fields[name] = found
            else:
                left_out[name] = found
        left_out |= {name + paths.OTHER_KEYS: DATA_KEYS for name in inner.with_other_keys()}
        doubted = [name for name, reason in left_out.items() if reason in (inference.TIME, inference.ID)]
        said = [note for name in doubted for note in notes.omission_notes(name, known[name])]
        if not any(field.role != "label" for field in fields.values()):
            listed = "; ".join(f'"{name}" {reason}' for name, reason in list(left_out.items())[:10])
            raise InputError(
                f"No column can be monitored: {listed or 'there is none'}. Declare one with --type COLUMN=TYPE."
                + "".join(f" {note}" for note in said[:3])
            )
        pictures = list(known) == ["image", "path"] and "image" in fields and fields["image"].type == "image"
        if pictures and identity is None and "path" not in (*declared, *roles, *segments):
            fields.pop("path", None)
            identity, left_out["path"] = "path", IDENTITY
        for name, field in fields.items():
            if name in segments:
                said += segment_notes(name, known[name], declared=name in declared)
            elif not field.length:
                said += notes.field_notes(field, known[name], declared=name in declared)
        opening = Opening(tuple(sorted(inner.holders(known) & set(known))))
        if any(field.drawn for field in fields.values()):
            salts, by_offset = elements.choose_salts(fields, known, times, has_id=identity is not None)
            opening = replace(opening, salts=salts, by_offset=by_offset)
        found_fields, private_id = tuple(fields.values()), identity in private
        return Schema(found_fields, clock, identity, left_out, tuple(said), private_id, self._limits, opening)

    def _roles(self, known: dict[str, Profile]) -> dict[str, Role]:
        settings = self._settings
        roles: dict[str, Role] = {}
        scores = names.several(settings.probabilities, known, "--probabilities", elements=False)
        roles |= dict.fromkeys(scores, "probability")
        singles: tuple[tuple[Role, str | None], ...] = (("prediction", settings.prediction), ("label", settings.label))
        for role, wanted in singles:
            if wanted is not None:
                if (name := names.one(wanted, known, f"--{role}")) in roles:
                    raise SettingsError(f'Column "{name}" is given as both {roles[name]} and {role}. Give it one role.')
                roles[name] = role
        return roles

    def _complete(
        self, field: Field, declared: dict[str, str], earlier: dict[str, Field], times: NDArray[np.int64] | None
    ) -> Field | str:
        profile = self._profiles[field.name]
        if field.name in declared:
            return inference.declare(field, declared[field.name], profile, self._limits)
        if field.role == "input" and (nested := self._inner.kind(field.name, profile)):
            return replace(field, precision="repeated", length=True) if nested == "list" else EMPTY
        if field.drawn:
            return elements.infer_element(field, profile, self._limits)
        classes = field.role != "probability" and len(profile.values) <= max(20, profile.counts.sum() // 20)
        if field.role == "label":
            outputs = {other.role: other.type for other in earlier.values()}
            scored = outputs.get("prediction") == "number" and len(profile.values) > 2
            classes = "probability" in outputs or outputs.get("prediction") == "category" or (classes and not scored)
        found = inference.infer(field, profile, self._limits, classes=classes, times=times)
        if field.role == "probability" and (isinstance(found, str) or found.type not in ("number", "vector")):
            cause = found if isinstance(found, str) else "does not hold numbers"
            raise InputError(
                f'--probabilities: column "{field.name}" {cause}. For a predicted class, use --prediction.'
            )
        if isinstance(found, str) and field.role == "label":
            # Labels often come later, so the reference may have none.
            predicted = next((other for other in earlier.values() if other.role == "prediction"), None)
            kind = predicted.type if predicted else "category"
            return Field(field.name, kind, "label", predicted.levels if predicted else (), private=field.private)
        if isinstance(found, str) and field.role != "input":
            raise InputError(f'--{field.role}: column "{field.name}" {found}. Name another column.')
        return found

    def _calendar(self) -> set[str]:
        """Year, month and day, where a table spells out its date. A lone month or year may well be a feature."""
        parts = {}
        for part, (least, most) in _CALENDAR.items():
            if name := names.find(part, self._profiles):
                values = Evidence(name, self._profiles[name]).head
                if len(values) and np.all((values >= least) & (values <= most)):
                    parts[part] = name
        return set(parts.values()) if "year" in parts and "month" in parts else set()

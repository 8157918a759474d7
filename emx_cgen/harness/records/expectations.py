"""What is expected of each backend and target, in memory."""

from dataclasses import dataclass, field

from emx_cgen.harness.records.digests import Digests
from emx_cgen.harness.records.entries import Disagreement, Entry

COMMAND_PREFIX, SERVER_PREFIX = PROGRAM_PREFIXES = ("command:", "server:")  # before a backend that is a program


@dataclass(frozen=True, order=True)
class Subject:
    """What a run judges: a backend, and the target it is asked for, if any."""

    backend: str = ""
    target: str = ""

    def __str__(self) -> str:
        return f"{self.backend} ({self.target})" if self.target else self.backend or "default"


def program_name(command: str, server: str) -> str:
    """The name of a backend that is one of these, or "" if both are empty."""
    return COMMAND_PREFIX + command if command else server and SERVER_PREFIX + server


@dataclass
class Column:
    """The entries stored for one subject."""

    subject: Subject = field(default_factory=Subject)
    onnx: str = ""
    entries: dict[str, Entry] = field(default_factory=dict)
    unrecorded: set[str] = field(default_factory=set)  # cases that never ran on this target
    version: str = ""  # the version of a comparison backend
    skipped: dict[str, str] = field(default_factory=dict)  # why a case that has no result here could not run
    options: str = ""  # the keywords given to prepare, as JSON
    max_opset: int | None = None
    accepted: str = ""  # a person's reason why the backend, the target or these settings changed


@dataclass
class Expectations:
    main: Column = field(default_factory=Column)
    others: dict[Subject, Column] = field(default_factory=dict)
    operators: dict[str, list[int]] = field(default_factory=dict)  # the standard's, with their opsets
    retired: dict[str, str] = field(default_factory=dict)  # why a case or a target was dropped on purpose
    unrecorded: dict[str, str] = field(default_factory=dict)  # the group of each case that has no main entry
    unjudged: dict[str, str] = field(default_factory=dict)  # why a cell, such as `Gemm-13 float32`, has no case
    disagreements: dict[str, Disagreement] = field(default_factory=dict)  # by the name of the case
    digests: Digests = field(default_factory=dict)

    def all_cases(self) -> dict[str, str]:
        """The group of every case of the suites, recorded or not."""
        columns = [*self.others.values(), self.main]
        return self.unrecorded | {name: entry.group for column in columns for name, entry in column.entries.items()}

    def is_target(self, subject: Subject) -> bool:
        """Whether this is the main backend on another target, which stores only what differs."""
        return subject != self.main.subject and subject.backend == self.main.subject.backend

    def column(self, subject: Subject) -> Column:
        return self.main if subject == self.main.subject else self.others.get(subject, Column(subject))

    def subjects(self) -> list[Subject]:
        """The main subject, its other targets, then other backends."""
        return [self.main.subject, *sorted(self.others, key=lambda subject: (not self.is_target(subject), subject))]

    def backend_label(self, subject: Subject) -> str:
        return f"{subject.backend} {self.column(subject).version}".strip()

    def expected(self, subject: Subject) -> dict[str, Entry]:
        """What a run must show. A target is held to the main entries wherever it stores none."""
        return {**(self.main.entries if self.is_target(subject) else {}), **self.column(subject).entries}

    def recorded(self, subject: Subject) -> dict[str, Entry]:
        """What may be published: the expected entries, less those that never ran on this subject."""
        unrecorded = self.column(subject).unrecorded
        return {name: entry for name, entry in self.expected(subject).items() if name not in unrecorded}

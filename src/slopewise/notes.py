"""What a reader should know about a result. Code tells notes apart by their topic, never by their words."""

import enum
from typing import Self


class Topic(enum.Enum):
    DROPPED_ROWS = enum.auto()
    SEPARATION = enum.auto()
    COLLINEARITY = enum.auto()
    FIT = enum.auto()  # what else became of the model: a simpler family, a penalty, another library's choices
    LINKED_COLUMNS = enum.auto()
    ERRORS = enum.auto()
    NO_ERRORS = enum.auto()  # why a model has none, which a result that has bootstrap errors leaves out
    NULLS = enum.auto()  # estimates or errors that the data cannot give
    EXTRAPOLATION = enum.auto()
    QUESTION = enum.auto()  # how what was asked has been read
    STEPS = enum.auto()  # over which a black box's slopes are taken
    PROFILE_LIMITS = enum.auto()
    NULL_HYPOTHESIS = enum.auto()
    MULTIPLICITY = enum.auto()
    IMPUTATIONS = enum.auto()


def is_about(note: str, *topics: Topic) -> bool:
    return isinstance(note, Note) and note.topic in topics


class Note(str):
    """It is its own text, since that is what `notes` gives to users."""

    topic: Topic

    def __new__(cls, topic: Topic, text: str) -> Self:
        note = super().__new__(cls, text)
        note.topic = topic
        return note

    def __getnewargs__(self) -> tuple[Topic, str]:  # type: ignore[override]
        return self.topic, str(self)

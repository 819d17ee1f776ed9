"""Query parameters. They have the names of the command line's options."""

from typing import Annotated, Any

from fastapi import Path
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model, model_validator

from tiletune.dashboards.mistakes import blaming
from tiletune.db.engine.database import Location
from tiletune.db.queries.outcomes import Outcomes
from tiletune.model.outcomes.objective import TIME
from tiletune.model.problems.kinds import KINDS, all_options
from tiletune.model.problems.operation import Option
from tiletune.model.problems.problem import Variant
from tiletune.results.failures.causes import FailureSearch
from tiletune.results.failures.knob_filter import KnobFilter
from tiletune.results.failures.listing import require_job
from tiletune.results.selection import Selection

MAX_LIMIT = 1000
MAX_TEXT_LENGTH = 200
# An option may be a list, such as a count of tokens for each of 1,024 experts.
MAX_OPTION_LENGTH = 8192

_MAX_INTEGER = 2**31 - 1


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("it has a character that cannot be printed")
    return text


def _no_path(name: str) -> str:
    if "/" in name:
        raise ValueError("give a kernel file's name, without its folder")
    return name


Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH), AfterValidator(_printable)]
KernelName = Annotated[Text, AfterValidator(_no_path)]
Count = Annotated[int, Field(ge=1, le=_MAX_INTEGER)]
Offset = Annotated[int, Field(ge=0, le=_MAX_INTEGER)]
Serial = Annotated[int, Path(ge=1, le=_MAX_INTEGER)]


class Question(BaseModel):
    # A misspelled filter that was ignored would give a wrong answer.
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: object) -> object:
        """Drops empty values, because a form also sends the fields that were left blank."""
        if isinstance(given, dict):
            return {name: value for name, value in given.items() if value != ""}
        return given


class Paged(Question):
    limit: int = Field(100, ge=1, le=MAX_LIMIT, description="The most items in the list.")
    offset: Offset = Field(0, description="Items to skip. The Link header has the next page.")


def _type_of(option: Option) -> Any:
    if not isinstance(option.default, int):
        return Annotated[str, Field(max_length=MAX_OPTION_LENGTH), AfterValidator(_printable)]
    # Where 0 is the default, as for group_size, it has a meaning.
    return Count if option.default else Annotated[int, Field(ge=0, le=_MAX_INTEGER)]


def _describe(name: str, option: Option) -> str:
    kinds = [kind for kind, each in KINDS.items() if name in (*each.options(), *each.axes)]
    whose = f" For the kind {' or '.join(kinds)}." if kinds else ""
    choices = f" One of {', '.join(option.choices)}." if option.choices else ""
    return f"{option.help}{choices} The default is `{option.default}`.{whose}"


_OPTION_FIELDS: dict[str, Any] = {
    name: (
        _type_of(option) | None,
        Field(None, description=_describe(name, option)),
    )
    for name, option in all_options().items()
}
_Options = create_model("Options", __base__=Question, **_OPTION_FIELDS)


class OfKind(_Options):  # type: ignore[misc, valid-type]
    kernel: KernelName | None = Field(None, description="The name of a kernel file of yours.")

    @property
    def variant(self) -> Variant:
        return {name: getattr(self, name) for name in _OPTION_FIELDS}


class OnGpu(OfKind):
    shape: Text | None = Field(None, description="MxNxK.")
    gpu: Text | None = Field(None, description="Any part of a GPU's name.")

    @property
    def filters(self) -> dict[str, Any]:
        """As the keywords of the library's queries."""
        return {name: getattr(self, name) for name in OnGpu.model_fields}

    @property
    def selection(self) -> Selection:
        # The options go first, so that a mistake in one is not laid to the shape.
        Selection.parse(None, self.variant)
        with blaming("shape"):
            return Selection.parse(self.shape, self.variant, self.gpu, kernel=self.kernel)


class BestQuestion(Paged, OnGpu):
    top: int | None = Field(None, ge=1, le=MAX_LIMIT, description="List the N best of a size.")
    objective: Text = Field(TIME, description="What ranks the configs: time, or energy.")


class FailureQuestion(Paged, OnGpu):
    job: Count | None = Field(None, description="Only what this job recorded.")
    status: Text | None = Field(None, description="Only this status, such as fault.")
    cause: Text | None = Field(None, description="Only this cause: a rule, or a CUDA error.")
    search: Text | None = Field(
        None, description="Words in the cause, reason, fix or log, or the start of a config id."
    )
    family: Text | None = Field(None, description="Only this family, or kernel of yours.")
    knobs: Text | None = Field(None, description="Only these values: `stages=3,4; tile_n=128`.")

    def of_every_cause(self, outcomes: Outcomes, db: Location) -> FailureSearch:
        """The failures that match all but `status` and `cause`."""
        with blaming("knobs"):
            knobs = KnobFilter.parse(self.family, self.knobs)
        # A user's kernel may take fewer than three sizes.
        is_users = any(scope.operation.kernel == self.family for scope in outcomes.scopes)
        asked = self.model_copy(update={"kernel": self.kernel or self.family}) if is_users else self
        scopes = asked.selection.scopes(outcomes)
        require_job(outcomes, self.job, db)
        return FailureSearch.of(outcomes, scopes, self.job, self.search).with_knobs(knobs)

"""What every page does: it reads the server's results or the shipped ones, and fills a template.

In a link, the number of a shipped problem is negative, so that the two never mix.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Annotated, TypeVar

from fastapi import Depends, Request, Response
from pydantic import BaseModel, Field, ValidationError

from tiletune.dashboards.mistakes import FieldError, message_of, without_flags
from tiletune.dashboards.rendering import render
from tiletune.dashboards.service import Served
from tiletune.db.engine.database import UnusableDatabaseError
from tiletune.db.engine.location import SHIPPED
from tiletune.db.queries.outcomes import Outcomes, reading_outcomes
from tiletune.db.records import Scope
from tiletune.model.errors import InputError, NotFoundError

ProblemNumber = Annotated[int, Field(gt=-(2**31), lt=2**31)]
Asked = TypeVar("Asked", bound=BaseModel)


def form_of(model: type[BaseModel]) -> dict[str, object]:
    """Declares a route's query, as `openapi_extra`, for a page that reads it with `read_form`."""
    fields = model.model_json_schema()["properties"]
    return {"parameters": [{"name": n, "in": "query", "schema": s} for n, s in fields.items()]}


class PageRequest:
    def __init__(self, request: Request, service: Served) -> None:
        self.request, self.service = request, service
        # The database that was read last, and the number of each of its scopes.
        self.db, self.is_shipped = service.db, False
        self.ids: dict[Scope, int] = {}
        # What is wrong with the page's form, by field. The key "" is for the form as a whole.
        self.mistakes: dict[str, str] = {}

    def read_form(self, model: type[Asked]) -> Asked:
        """The query without its bad fields, so that the page can show its form again."""
        given = dict(self.request.query_params)
        try:
            return model.model_validate(given)
        except ValidationError as error:
            for each in error.errors():
                name = str(each["loc"][0])
                self.mistakes[name] = f"{name}: {message_of(each)}"
        return model.model_validate({k: v for k, v in given.items() if k not in self.mistakes})

    @contextmanager
    def noting_mistakes(self) -> Iterator[None]:
        """Ends the block at bad input, and keeps the message."""
        try:
            yield
        except UnusableDatabaseError:
            raise
        except FieldError as error:
            self.mistakes[error.field] = without_flags(str(error))
        except (InputError, NotFoundError) as error:
            self.mistakes[""] = without_flags(str(error))

    @contextmanager
    def reading(self, shipped: bool = False) -> Iterator[Outcomes]:
        self.db, self.is_shipped = SHIPPED if shipped else self.service.db, shipped
        with reading_outcomes(self.db) as outcomes:
            ids = outcomes.scope_list.ids
            self.ids = {scope: -number for scope, number in ids.items()} if shipped else ids
            yield outcomes

    def scope(self, outcomes: Outcomes, number: int) -> Scope:
        if scope := outcomes.scope_list.by_id.get(abs(number)):
            return scope
        raise NotFoundError(f"there is no problem {number}")

    def render(self, template: str, **values: object) -> Response:
        shared = {"ids": self.ids, "is_shipped": self.is_shipped, "mistakes": self.mistakes}
        response = render(self.request, template, **shared | values)
        if self.mistakes:
            response.status_code = HTTPStatus.BAD_REQUEST
        return response


Page = Annotated[PageRequest, Depends()]

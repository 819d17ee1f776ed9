"""Which results a page shows: the server's own, or those that come with the package.

In a link, the number of a shipped problem is negative, so that the two never mix.
"""

from typing import Annotated, NamedTuple

from pydantic import Field

from tiletune.dashboards.service import Service
from tiletune.db.browse import Browser
from tiletune.db.database import Location, reading
from tiletune.db.leaders import timed_scopes
from tiletune.db.location import SHIPPED
from tiletune.db.outcomes import Outcomes
from tiletune.db.records import Scope

ProblemNumber = Annotated[int, Field(gt=-(2**31), lt=2**31)]


class Shelf(NamedTuple):
    db: Location
    sign: int

    @classmethod
    def holding(cls, number: int | None, service: Service) -> "Shelf":
        return _SHIPPED if number and number < 0 else cls(service.db, 1)

    @classmethod
    def to_browse(cls, shipped: bool | None, service: Service) -> "Shelf":
        """Unless one is asked for, the server's own as soon as it has any timing."""
        if shipped is None:
            with reading(service.db) as connection:
                shipped = not timed_scopes(Outcomes(connection), limit=1)
        return _SHIPPED if shipped else cls(service.db, 1)

    @property
    def is_shipped(self) -> bool:
        return self.sign < 0

    def numbers(self, browser: Browser) -> dict[Scope, int]:
        return {scope: self.sign * number for scope, number in browser.ids_by_scope.items()}

    def scope(self, browser: Browser, number: int | None) -> Scope | None:
        return browser.scopes_by_id.get(abs(number or 0))


_SHIPPED = Shelf(SHIPPED, -1)

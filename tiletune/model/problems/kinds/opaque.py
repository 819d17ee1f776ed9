"""An operation of which only the name is known."""

import json
from dataclasses import dataclass
from typing import Any

from tiletune.model.problems.operation import Operation


@dataclass(frozen=True, kw_only=True)
class Opaque(Operation):
    """It is what a kernel file's Reference computes, or of a kind that is not installed here.

    Its results can still be listed, ranked and exported, with times and no rates.
    """

    kind: str = "custom"
    dtype: str = ""
    # Its other fields, as JSON.
    others: str = "{}"

    @property
    def settings(self) -> dict[str, Any]:
        return dict(json.loads(self.others))

    def as_json(self) -> str:
        named = {"kernel": self.kernel} if self.kernel else {}
        return json.dumps(self.settings | named, sort_keys=True)

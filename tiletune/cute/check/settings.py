"""The settings that a fix names, such as `stages = 2` or `pad K to 64`, and their effect."""

import json
import re
from contextlib import suppress
from typing import Any

from tiletune.cute.check.fields import FIELDS
from tiletune.cute.hardware.mma_atoms import parse_mma_atom

Fields = dict[str, Any]

_SETTING = re.compile(
    r"(?P<whole>MMA tile|tile|atom) (?P<axis>[MNK]) = (?P<extent>[0-9]+)"
    r"|pad (?P<padded>[MNK]) to (?P<length>[0-9,]*[0-9])"
    r"|(?P<atoms>[0-9]+) along (?P<along>[MNK]) in the AtomLayout"
    rf"|\b(?P<field>{'|'.join(FIELDS)})(?:\.(?P<side>[ab]))? = "
    r'(?P<value>"[^"]*"|\[[^\]]*\]|\w+)'
)


def names_a_setting(fix: str) -> bool:
    return bool(_SETTING.search(fix))


def _with_extent(fields: Fields, field: str, axis: str, extent: str) -> Fields:
    if field not in fields:
        return {}
    extents = list(fields[field])
    extents["MNK".index(axis)] = int(extent.replace(",", ""))
    return {field: extents}


def _change(fields: Fields, setting: re.Match[str]) -> Fields:
    if setting["whole"] == "atom":
        n = parse_mma_atom(name := fields["mma_atom"]).shape[1] if "mma_atom" in fields else 0
        return {"mma_atom": name.replace(f"x{n}x", f"x{setting['extent']}x")} if n else {}
    if setting["whole"]:
        field = "tile" if setting["whole"] == "tile" else "mma_tile"
        return _with_extent(fields, field, setting["axis"], setting["extent"])
    if setting["padded"]:
        return _with_extent(fields, "problem", setting["padded"], setting["length"])
    if setting["atoms"]:
        return _with_extent(fields, "atom_layout", setting["along"], setting["atoms"])
    field, value = setting["field"], setting["value"]
    with suppress(ValueError):
        value = json.loads(value)
    if setting["side"]:
        old = fields.get(field)
        value = (old if isinstance(old, dict) else {"a": old, "b": old}) | {setting["side"]: value}
    return {field: value}


def with_settings(fields: Fields, fix: str) -> Fields:
    """The written description after a user has made each setting in the fix."""
    for setting in _SETTING.finditer(fix):
        fields = fields | _change(fields, setting)
    return fields


def settings_between(before: Fields, after: Fields) -> list[str]:
    """Lines of TOML for the fields that differ. An operand that keeps its value is left out."""
    lines = []
    for field, value in after.items():
        old = before.get(field)
        if not isinstance(value, dict) and not isinstance(old, dict):
            lines += [f"{field} = {json.dumps(value)}"] if value != old else []
            continue
        new_sides, old_sides = (
            x if isinstance(x, dict) else {"a": x, "b": x} for x in (value, old)
        )
        changed = [side for side, own in new_sides.items() if own != old_sides.get(side)]
        if len(changed) == 2 and not isinstance(value, dict):
            lines.append(f"{field} = {json.dumps(value)}")
        else:
            lines += [f"{field}.{side} = {json.dumps(new_sides[side])}" for side in changed]
    return lines

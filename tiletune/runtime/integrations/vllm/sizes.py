"""Writes the sizes of the live layers, for `tune --shapes FILE --tokens ...`."""

import json
from collections import defaultdict
from pathlib import Path

from tiletune.model.files import replacing
from tiletune.model.problems.layer import Layer
from tiletune.runtime.integrations.vllm.survey import Survey
from tiletune.workloads.lists.any_tokens import layer_list
from tiletune.workloads.workload import entry_of

# Of every model that this process has loaded, such as a target and its draft model.
_names: defaultdict[Layer, dict[str, None]] = defaultdict(dict)


def write_sizes(path: Path, found: Survey) -> int:
    """Returns the count of distinct sizes in the file."""
    for key, products in found.groups.items():
        _names[key.layer] |= dict.fromkeys(products)
        for name, product in products.items():
            if layer := product.layer_on_other_ranks():
                _names[layer][name] = None
    entries = (entry_of(layer.at(1), len(names), tuple(names)) for layer, names in _names.items())
    with replacing(path) as file:
        json.dump(layer_list(entries), file, indent=2)
    return len(_names)

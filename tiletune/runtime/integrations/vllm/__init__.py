"""The plug-in for vLLM. Every vLLM process calls `register`, so this file imports nothing heavy."""

import os
import re

from tiletune.runtime.integrations.vllm.settings import BUNDLE, SIZES, logger

# The plug-in relies on parts of vLLM that are not public. A development build may have any change.
_KNOWN_VERSIONS = re.compile(r"0\.35\.\d+(\.post\d+)?(\+.*)?")


def register() -> None:
    """The entry point in `vllm.general_plugins`. It does not start CUDA, since vLLM may fork."""
    if not (os.environ.get(BUNDLE) or os.environ.get(SIZES)):
        return
    import vllm

    if not _KNOWN_VERSIONS.fullmatch(vllm.__version__):
        logger.warning(
            "tiletune steps aside: it knows vLLM 0.35, and this is %s. vLLM's own kernels run.",
            vllm.__version__,
        )
        return
    from tiletune.runtime.integrations.vllm.loading import watch_loaders

    watch_loaders()

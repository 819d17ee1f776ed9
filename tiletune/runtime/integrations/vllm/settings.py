"""The plug-in's environment variables, and its logger."""

import logging

BUNDLE, SIZES = "TILETUNE_BUNDLE", "TILETUNE_VLLM_SIZES"

# vLLM shows only the loggers below its own.
logger = logging.getLogger("vllm.tiletune")

"""The Triton kernel that vLLM and SGLang run their expert layers with, as they are installed."""

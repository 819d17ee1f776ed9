"""What a final times beside our kernels, and what the runtime falls back on."""

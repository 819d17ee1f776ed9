"""Running a mixture-of-experts layer."""

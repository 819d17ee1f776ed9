"""The inputs and references of expert layers and grouped GEMMs."""

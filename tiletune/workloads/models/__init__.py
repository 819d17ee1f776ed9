"""The projections of a model, from its Hugging Face config.json or its PyTorch layers."""

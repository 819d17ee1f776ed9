"""A patched model that version 0.1.0 pickled, as `torch.save` does, names its class here."""

from tiletune.runtime.integrations.layers import TunedLinear as TunedLinear

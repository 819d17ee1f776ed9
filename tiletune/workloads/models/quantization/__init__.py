"""How a checkpoint stores the weights of each layer."""

"""Rules on the way of a tile from global memory, through shared memory, to the MMA."""

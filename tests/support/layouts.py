"""The ways in which a caller's x may lie in memory."""


def every_layout(integers, k):
    """`integers` makes a tensor of a shape. The first three are alike, but for their addresses."""
    return [
        *(integers(7, k) for _ in range(3)),
        integers(k),
        integers(2, 9, k),
        integers(9, 2, k).transpose(0, 1),
        integers(k, 8).T,
        integers(5, 3 * k)[:, k : 2 * k],
        integers(7 * k + 1)[1:].view(7, k),
        integers(1, k).expand(4, k),
    ]

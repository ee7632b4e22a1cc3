"""Tiled products, which the input product and the streamed recurrence share."""

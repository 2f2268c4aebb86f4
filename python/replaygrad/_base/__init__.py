"""The lowest layer: dtypes, devices, shapes, and whatever else needs no `Tensor`."""

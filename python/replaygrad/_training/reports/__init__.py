"""Tables that describe a model."""

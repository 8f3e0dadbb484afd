"""What can go wrong with a model, in words meant for the operator."""


class ModelError(Exception):
    """A model cannot be loaded or run."""


class HubRefusedError(ModelError):
    """The hub answered that it will not hand out this model."""

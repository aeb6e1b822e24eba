"""The error that users see without a traceback."""


class ReconError(ValueError):
    """A mistake in the input or the settings. The message names the file or key, the cause and the remedy."""

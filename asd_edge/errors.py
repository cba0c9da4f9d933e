"""Exception classes for every error that a user can cause."""


class AsdEdgeError(Exception):
    """Base class of all errors. The message names the cause and, if there is one, the fix."""


class AudioError(AsdEdgeError):
    """A recording or an array that cannot be scored."""


class ClipTooLongError(AudioError):
    """A recording longer than `MAX_CLIP_SECONDS`. `Scorer.score_windows` accepts it."""


class ModelError(AsdEdgeError):
    """A file that is not a usable model or checkpoint."""


class EngineError(AsdEdgeError):
    """An inference engine that is unavailable, fails or returns incorrect results."""


class DataError(AsdEdgeError):
    """A set of recordings that is insufficient or invalid for the operation."""


class NotFoundError(DataError):
    """A machine, an alarm or a clip that a gateway does not have."""


class NeedsConsentError(DataError):
    """A model update that may be a mistake, and requires explicit confirmation."""


class ConfigError(AsdEdgeError):
    """A setting that is unknown or out of range."""


class ExportError(AsdEdgeError):
    """A graph that failed an export check, or an output path that must not be overwritten."""

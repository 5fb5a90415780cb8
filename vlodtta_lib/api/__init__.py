"""The functions behind the commands. Each module imports its own heavy libraries."""


class SkippedImageWarning(UserWarning):
    """Some images could not be read or drawn. All other results are complete."""

"""The two errors that a user is meant to read. Any other exception is a bug."""


class UserError(Exception):
    """Invalid input. The message names the file or value, the cause, and what to do."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        return [f"{type(self).__name__}: {self}"]


class MissingError(UserError):
    """Weights or data are missing, or a method does not apply to a model. A table shows it as "not run"."""

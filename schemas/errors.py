"""Errors whose message is meant for the user: the cause and, where there is one, the remedy."""


class SkysiftError(Exception):
    """The base of every error that skysift raises on purpose."""


class InputError(SkysiftError, ValueError):
    """An image, a label file or an option cannot be used as given."""


class LimitError(InputError):
    """An input is past one of the stated size limits."""


class MissingFileError(SkysiftError, FileNotFoundError):
    """A path names nothing."""


class OutputExistsError(SkysiftError, FileExistsError):
    """Writing would replace something."""


class ModelError(SkysiftError, ValueError):
    """A model folder is damaged, or its graphs disagree with its weights."""


class DeviceError(SkysiftError, RuntimeError):
    """The device that was asked for cannot be had."""


class JobError(SkysiftError, RuntimeError):
    """A job stopped before its end."""


class MissingExtraError(SkysiftError, ImportError):
    """A feature needs packages that the base install leaves out."""

    @classmethod
    def needing(cls, feature: str, extra: str) -> "MissingExtraError":
        return cls(
            f"{feature} needs the [{extra}] extra. "
            f'In a clone of skysift, run: pip install ".[{extra}]"'
        )


def first_line(error: BaseException) -> str:
    """A library's exception as the tail of a one-line message."""
    lines = str(error).strip().splitlines()
    return lines[0][:300] if lines else type(error).__name__

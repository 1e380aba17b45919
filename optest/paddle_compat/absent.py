"""Names that only real Paddle has."""

import unittest
from typing import Any, NoReturn


class NeedsPaddle:
    """It can be mentioned, as in `self.python_api = paddle.mean`. To call it skips the test."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> "NeedsPaddle":
        if name.startswith(("__", "_pytest")):  # Python and pytest look for protocols by these
            raise AttributeError(name)
        return NeedsPaddle(f"{self.__name__}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unittest.SkipTest(f"{self!r} is Paddle's own API, which runs no optest kernel")

    def __instancecheck__(self, value: object) -> bool:
        return False

    def __mro_entries__(self, bases: object) -> tuple[type]:
        """A file may derive a class from it, such as a layer. To make an instance skips."""
        return (type(self.__name__, (), {"__new__": self}),)

    def __repr__(self) -> str:
        return self.__name__

"""Collects what a conversion cannot take, so that one error names all of it."""

from opreg.base.errors import UnsupportedError, brief


class Unsupported:
    """The things that have no counterpart, each with the places at which it was met."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = {}

    def add(self, what: str, place: str | None = None) -> None:
        """Note an operator or a feature, with the reason if there is one, and the name of a node that needs it."""
        self._places.setdefault(what, []).extend([] if place is None else [place])

    def __bool__(self) -> bool:
        return bool(self._places)

    def check(self, heading: str, *notes: str) -> None:
        """Raise one UnsupportedError for all that was noted, if anything was."""
        if self._places:
            items = [f"{what} (at {brief(at)[1:-1]})" if at else what for what, at in self._places.items()]
            raise UnsupportedError(f"{heading} {'; '.join([*items, *notes])}")

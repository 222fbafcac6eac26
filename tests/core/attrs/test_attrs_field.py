"""Fields that `attrs.field` declares."""

import pickle

import attrs
import pytest
from attrs import validators

import opreg


class TileAttrs(opreg.Attrs):
    size: int = attrs.field(validator=validators.in_([8, 16]), metadata={"doc": "The tile's side."})
    unit: str = attrs.field(default="PX", converter=str.lower)
    steps: tuple[int, ...] = attrs.field(factory=tuple)
    overlap: opreg.DimLike = attrs.field(default=0)

    @overlap.validator
    def _inside(self, attribute, value):
        if value >= self.size:
            raise ValueError(f"{attribute.name} must be below the size")


def test_converters_and_defaults_apply_and_survive_copies():
    tile = TileAttrs(size=8, unit="MM", overlap=opreg.Dim("n"))
    assert (tile.unit, TileAttrs(size=8).unit, tile.steps) == ("mm", "px", ())
    assert tile == TileAttrs.from_dict(tile.to_dict()) == pickle.loads(pickle.dumps(tile)) == attrs.evolve(tile)


@pytest.mark.parametrize(
    ("given", "kind", "words"),
    [
        ({"size": 9}, ValueError, r"TileAttrs.size is not valid: 'size' must be in \[8, 16\]"),
        ({"size": 8, "overlap": 8}, ValueError, "TileAttrs.overlap is not valid: overlap must be below"),
        ({"size": 8, "unit": 3}, TypeError, "TileAttrs.unit cannot be converted"),
        ({"size": "8"}, TypeError, "TileAttrs.size needs int"),
        ({}, TypeError, "TileAttrs.size is required"),
    ],
)
def test_refusals_name_the_field(given, kind, words):
    with pytest.raises(kind, match=words) as caught:
        TileAttrs(**given)
    assert isinstance(caught.value, opreg.OpregError)


def test_reflection_and_inheritance():
    class Child(TileAttrs):
        other: bool = False

    assert Child.list_field_info()[0].description == "The tile's side."
    assert attrs.fields(Child).unit.converter is str.lower
    with pytest.raises(ValueError, match="must be in"):
        Child(size=1)


def test_a_converter_that_would_change_a_saved_value_is_refused():
    class Doubling(opreg.Attrs):
        size: int = attrs.field(converter=lambda size: 2 * size)

    with pytest.raises(opreg.ArgumentError, match="changes 6 to 12"):
        Doubling(size=3)


@pytest.mark.parametrize("options", [{"init": False}, {"alias": "other"}])
def test_an_option_that_would_be_ignored_is_refused(options):
    with pytest.raises(opreg.ArgumentError, match="Odd.size cannot have init=False or an alias"):

        class Odd(opreg.Attrs):
            size: int = attrs.field(default=1, **options)

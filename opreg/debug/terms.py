"""What a dump is judged by, and what comes of judging one tensor."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from opreg.debug.measures import Allowance, Errors
from opreg.debug.rounding.formats import FLOAT32, Format, Grain, Precision

Outcome = Literal["match", "tie", "inconclusive", "fault"]

LAST_DIGITS = 32
"""In float32 and float64, this many units of an element are never a fault, whatever made it."""


def flushed(format: Format) -> float:
    """Return the error of a subnormal number that is taken for 0, and then multiplied, as in `x * sigmoid(x)`."""
    return 1024 * (FLOAT32.least if format.unit >= FLOAT32.unit else format.least)


class Tolerance(NamedTuple):
    """What the user asks for in place of the simulation."""

    rtol: float | None = None
    atol: float | None = None
    exact: bool = False

    @property
    def given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    @property
    def complete(self) -> bool:
        """Whether it leaves nothing to the simulation."""
        return self.exact or (self.rtol is not None and self.atol is not None)

    def floor(self, grain: Grain) -> Allowance:
        """Return what any element of a tensor may be off by: what the user allows, or else what storing it costs."""
        if self.exact:
            # A grid's values come back from its integers with a rounding of their own.
            return Allowance(atol=0 if grain.step is None else grain.step / 4)
        unit = grain.format.unit
        rtol = 1.001 * unit if unit > FLOAT32.unit else LAST_DIGITS * unit
        atol = 1.001 * grain.absolute + flushed(grain.format)
        return Allowance(rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol)


@dataclass(frozen=True)
class Terms:
    """What a whole dump is judged by."""

    precision: Precision
    tolerance: Tolerance
    budget: int
    """The most runs of a node to spend on explaining one fault."""
    source: Literal["stated", "shown", "assumed"]
    """Where the precision is from: the user, the dump, or the graph for want of a dumped tensor that tells."""
    quantized: bool
    """Whether float tensors that lie on a grid are taken for quantised ones."""


@dataclass
class Judgement:
    """How one dumped tensor stands to what the nodes before it give."""

    outcome: Outcome
    errors: Errors | None
    """None if the shapes differ."""
    allowance: Allowance
    usual: float = 0
    """A usual device's error here, relative to the tensor."""
    limit: float = 0
    """The largest root mean square of a right device's errors."""
    reasons: list[str] = field(default_factory=list)
    """Why it is inconclusive, or a fault by its error as a whole."""
    roundings: list[str] | None = None
    """As in `TensorResult`."""

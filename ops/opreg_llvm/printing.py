"""Prints the IR."""

from collections import Counter
from collections.abc import Iterator, Sequence

from opreg_llvm.ir import Access, Buffer, Call, Expr, Kernel, Program, walk
from opreg_llvm.sizes import varies


def program_lines(program: Program) -> Iterator[str]:
    """Yield a program's text. Loops are `i0`, `i1`, those of a reduction `k0`, `k1`, and addresses are in bytes."""
    names = _Names(program)
    for step in program.steps:
        yield f"# {', '.join(map(repr, step.nodes))}".rstrip()
        if isinstance(step, Call):
            operands, results = (", ".join(names[a.buffer] for a in arrays) for arrays in (step.operands, step.results))
            yield f"{f'{results} = numpy' if results else 'check'} {step.node.op.name}({operands})"
            continue
        if step.rounds:
            yield f"in turn for {_loops('i', step.rounds)}{' at once' * (step.abreast > 1)}:"
        for kernel in step.kernels:
            yield from ("    " * bool(step.rounds) + line for line in _kernel_lines(kernel, len(step.rounds), names))


class _Names(dict[Buffer, str]):
    def __init__(self, program: Program) -> None:
        super().__init__({buffer: f"in{at}" for at, buffer in enumerate(program.inputs)})
        self.update({buffer: f"shaped{at}" for at, buffer in enumerate(program.shaped)})
        self.update({array.buffer: f"out{at}" for at, array in enumerate(program.outputs)})
        self.counts: Counter[str] = Counter()

    def __missing__(self, buffer: Buffer) -> str:
        kind = "tmp" if buffer.constant is None else "const"
        self[buffer] = f"{kind}{self.counts[kind]}"
        self.counts[kind] += 1
        return self[buffer]


def _loops(letter: str, sizes: Sequence[int], skip: int = 0) -> str:
    return ", ".join(f"{letter}{at} < {size}" for at, size in enumerate(sizes) if at >= skip)


def _kernel_lines(kernel: Kernel, rounds: int, names: _Names) -> Iterator[str]:
    yield f"for {_loops('i', kernel.sizes, rounds)}:" if kernel.sizes[rounds:] else "once:"
    parts = walk(kernel.stores)
    uses = Counter(arg for part in parts for arg in part.args)
    texts: dict[Expr, str] = {}
    shared = 0
    for part in parts:
        texts[part] = _text(part, [texts[arg] for arg in part.args], names)
        if part.op == "store":
            yield f"    {texts[part]}"
        elif part.op == "reduce" or (uses[part] > 1 and part.op != "const"):
            yield f"    v{shared} = {texts[part]}"
            texts[part] = f"v{shared}"
            shared += 1


def _text(expr: Expr, args: list[str], names: _Names) -> str:
    match expr.op:
        case "const":
            return str(expr.detail if varies(expr.detail) else expr.dtype.type(expr.detail))
        case "load":
            return f"{names[expr.detail.buffer]}.{expr.dtype}[{_address(expr.detail, *args)}]"
        case "store":
            return f"{names[expr.detail.buffer]}.{expr.dtype}[{_address(expr.detail)}] = {args[0]}"
        case "reduce":
            return f"{expr.detail.op} over {_loops('k', expr.detail.sizes)} of {args[0]}"
    return f"{expr.dtype if expr.op == 'cast' else expr.op}({', '.join(args)})"


def _address(access: Access, *more: str) -> str:
    steps = [(f"i{at}", stride) for at, stride in enumerate(access.strides)]
    steps += [(f"k{at}", stride) for at, stride in enumerate(access.inner)]
    terms = [f"{stride}*{loop}" for loop, stride in steps if stride] + [*more]
    return " + ".join(terms + [str(access.offset)] * bool(access.offset or not terms))

"""Finds what each step of a tape is part of, from how values flow between steps, and so where a kernel may round.

Nothing here depends on how a sum, a product or a softmax is spelt: a loop of additions is a sum, and a sum of
multiplied tensors is a matmul.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from runner.numerics.derived.operators import ARITHMETIC, EXPONENTIALS, MOVES
from runner.numerics.derived.tape import Leeway, Operand, Step, Tape, origins

# A value is carried if it passes this many additions, where a multiplication by a tensor counts half. In a shorter
# chain, rounding each time does no more harm than the roundings that an unfused kernel makes anyway.
LONG_CHAIN = 8
# The steps of a loop repeat. Those before and after it, which a chain also passes, do not.
FEWEST_REPEATS = 3
# How many elementwise steps may lie between two parts of one pattern, such as a product and its sum.
NEARBY = 6
RUNNING = ("cumsum", "cumprod")


def find_roles(tape: Tape) -> None:
    steps = [step for step in tape.steps if step.kind != "view"]
    for step in steps:
        if step.kind in ARITHMETIC and step.varies and step.name not in RUNNING:
            step.result_leeway = Leeway.UNFUSED
    carried_terms = _find_carried_values(steps)
    _find_products(steps, carried_terms + _find_sums(steps))
    tape.has_feedback = tape.has_products and _feeds_back(steps, carried_terms)
    _find_biases(steps)
    _find_softmaxes(steps)
    _find_logistic_functions(steps)
    _find_saved_results(tape)


def _floats(step: Step) -> list[Operand]:
    return [operand for operand in step.operands if operand.is_float]


def _find_carried_values(steps: list[Step]) -> list[tuple[Step, Operand]]:
    """Holds running sums and states to float32, with the factors that they decay by. Gives each addition's new term."""
    lengths: dict[Step, float] = defaultdict(float)
    links: dict[Step, Operand] = {}
    for step in steps:
        floats, is_link = _floats(step), step.kind == "add" or step.name in ("mul", "div")
        if is_link:  # a value that is broadcast is not the one that is carried on
            candidates = [each for each in floats if each.numel == step.shape.numel()]
        else:
            candidates = floats if step.kind in MOVES else []
        if candidates:
            links[step] = max(candidates, key=lambda operand: lengths[operand.source])
            weight = 0 if not is_link or len(floats) < 2 else 1 if step.kind == "add" else 0.5
            lengths[step] = lengths[links[step].source] + weight
    chained: dict[Step, None] = {}
    for step in steps:
        link = step if lengths[step] >= LONG_CHAIN else None
        while link in links and link not in chained:
            chained[link] = None
            link = links[link].source
    repeats = Counter((step.name, step.place, step.shape) for step in chained)
    carried = [
        step
        for step in chained
        if step.kind in ARITHMETIC and repeats[step.name, step.place, step.shape] >= FEWEST_REPEATS
    ]
    terms = []
    for step in carried:
        step.is_carried, step.result_leeway = True, Leeway.NEVER
        for operand in _floats(step):
            if operand is links[step]:
                continue
            if step.kind == "add":
                step.operand_leeways[operand.position] = Leeway.UNFUSED
                terms.append((step, operand))
            else:
                for origin in origins(operand.source):
                    origin.result_leeway = Leeway.NEVER
    _let_readers_round(steps)
    return terms


def _let_readers_round(steps: list[Step]) -> None:
    """A finished sum, or a state that is read out, may be stored in half precision like any other value."""
    holds_carried = set()
    for step in steps:
        readers = [operand for operand in _floats(step) if operand.source in holds_carried]
        if step.is_carried or (readers and step.kind in MOVES):
            holds_carried.add(step)
        elif step.kind in ARITHMETIC:
            step.operand_leeways |= {operand.position: Leeway.UNFUSED for operand in readers}


def _feeds_back(steps: list[Step], terms: list[tuple[Step, Operand]]) -> bool:
    """Tells whether what is added to a state has been computed from that state, as in the delta rule."""
    states: dict[Step, frozenset[object]] = defaultdict(frozenset)  # the lines of the states that each step has read
    for step in steps if terms else ():
        read = frozenset().union(*(states[operand.source] for operand in _floats(step)))
        states[step] = read | {step.place} if step.is_carried and step.place else read
    return any(step.place in states[term.source] for step, term in terms)


def _find_sums(steps: list[Step]) -> list[tuple[Step, Operand]]:
    """A sum may be split, and its parts stored in half precision. That errs as much as rounding each term does."""
    terms = []
    for step in steps:
        if step.kind in ("sum", "scatter_sum") and step.varies and "prod" not in step.name and _floats(step):
            operand = _floats(step)[-1]
            terms.append((step, operand))
            step.operand_leeways[operand.position] = Leeway.UNFUSED
    return terms


def _find_products(steps: list[Step], terms: list[tuple[Step, Operand]]) -> None:
    """Lets the factors of each sum of products be rounded, as they are on their way into a tensor core."""
    exact, scaled = _exact_in_half(steps), _scaled_later(steps)
    products = {step: None for step in steps if step.kind == "matmul" and step.varies}
    for _, operand in terms:
        products |= dict.fromkeys(_multiplications_behind(operand.source, NEARBY))
    for step in products:
        factors = _floats(step)[: 3 if step.name == "convolution_backward" else 2]
        # With no operand broadcast, each element of a factor is used once, and no tensor core can help.
        uses = step.shape.numel() if step.kind != "matmul" else math.prod(step.shape[-2:]) * factors[0].numel
        is_dot_product = step.name == "dot" or all(each.numel == uses for each in factors)
        leeway = Leeway.DOT_PRODUCTS if is_dot_product else Leeway.TENSOR_CORES
        step.factors = tuple(each.position for each in factors)
        step.rounds_one_factor = all(each.source in exact for each in factors)
        for each in factors:
            # Rounding what is exact changes nothing, unless a later scale is first folded into it.
            if each.source not in exact or step in scaled:
                step.operand_leeways[each.position] = leeway
            elif step.kind == "matmul":  # this stands for the parts of a split sum
                step.operand_leeways[each.position] = Leeway.UNFUSED


def _find_biases(steps: list[Step]) -> None:
    for step in steps:
        if step.kind == "add" and not step.is_carried and len(_floats(step)) == 2:
            sums = [origin for each in _floats(step) for origin in origins(each.source) if _is_sum_of_products(origin)]
            step.later_terms = max((each.terms for each in sums if each.shape.numel() == step.shape.numel()), default=0)


def _is_sum_of_products(step: Step) -> bool:
    if step.name == "sum" and _floats(step):
        return any(_multiplications_behind(step.operands[0].source, NEARBY))
    return step.kind == "matmul"


def _multiplications_behind(source: Step, reach: int) -> Iterator[Step]:
    """Yields the products of two different tensors that give these values, but for a scale."""
    for step in origins(source):
        tensors = [each for each in _floats(step) if each.numel > 1]
        if (
            (step.name != "mul" and not (step.name == "div" and len(tensors) == 1))
            or step.is_carried
            or not step.varies
        ):
            continue
        if len(tensors) == 1 and reach:
            yield from _multiplications_behind(tensors[0].source, reach - 1)
        elif len(tensors) == 2 and not _is_square(tensors[0], tensors[1]):
            yield step


def _is_square(one: Operand, other: Operand) -> bool:
    return one.numel == other.numel and set(origins(one.source)) == set(origins(other.source))


def _exact_in_half(steps: list[Step]) -> set[Step]:
    """Finds the steps whose values have no more bits than a half-precision float."""
    exact = set()
    for step in steps:
        is_narrow = step.dtype.itemsize <= 2 or not step.dtype.is_floating_point
        if (
            is_narrow
            or step.is_exact
            or (step.kind in (*MOVES, "empty") and all(x.source in exact for x in _floats(step)))
        ):
            exact.add(step)
    return exact


def _scaled_later(steps: list[Step]) -> set[Step]:
    """Finds the steps whose values are later multiplied, with at most moves and additions on the way."""
    scaled: set[Step] = set()
    for step in reversed(steps):
        is_by_power_of_two = any(value and math.frexp(value)[0] == 0.5 for _, value in step.constants())
        is_scale = step.name in ("mul", "div", "mean") and not is_by_power_of_two
        if is_scale or (step in scaled and (step.kind in (*MOVES, "add", "sum") or is_by_power_of_two)):
            scaled.update(operand.source for operand in _floats(step))
    return scaled


def _behind(step: Step, kinds: tuple[str, ...], reach: int = NEARBY) -> Iterator[Step]:
    """Yields the steps that give this one's operands, and those before them, as far back as the kinds go."""
    level, seen = [step], {step}
    for _ in range(reach):
        found = {origin: None for each in level for operand in _floats(each) for origin in origins(operand.source)}
        level = [origin for origin in found if origin not in seen]
        yield from level
        seen.update(level)
        level = [origin for origin in level if origin.kind in kinds and not origin.is_carried]


def _find_softmaxes(steps: list[Step]) -> None:
    """Pairs each softmax's sum with the step that shifts its logits, and its backward sum with the matmul before."""
    shapes = set()
    for step in steps:
        if step.name in EXPONENTIALS and step.varies:
            for earlier in _behind(step, ("add", "multiply", "function")):
                if earlier.kind == "matmul":
                    earlier.gives_scores = True
                elif earlier.kind == "sum":
                    for product in _multiplications_behind(earlier.operands[0].source, NEARBY):
                        product.gives_scores = earlier.gives_scores = True
        if step.name != "sum" or not step.varies:
            continue
        if not step.is_backward:
            for power in _behind(step, (), 1):
                if power.name in EXPONENTIALS:
                    shapes.add(power.shape.numel())
                    shifts = (each for each in _behind(power, ("multiply",), 2) if each.name == "sub")
                    step.partner = next((each for each in shifts if len(_floats(each)) == 2), None)
        elif step.operands[0].numel in shapes:
            matmuls = (each for each in _behind(step, ("multiply",), 3) if each.name in ("mm", "bmm"))
            step.partner = next((each for each in matmuls if each.is_backward and each.shape.numel() in shapes), None)
        if step.partner:
            step.partner.has_partner = True


def _find_logistic_functions(steps: list[Step]) -> None:
    def is_one_plus_exp(step: Step) -> bool:
        adds_one = step.name == "add" and any(value == 1 for _, value in step.constants())
        return adds_one and any(each.name in EXPONENTIALS for each in _behind(step, (), 1))

    for step in steps:
        if step.name == "log1p":
            step.is_logistic = any(each.name in EXPONENTIALS for each in _behind(step, (), 1))
        elif (
            step.name in ("div", "reciprocal") and _floats(step) and _floats(step)[-1].position == (step.name == "div")
        ):
            step.is_logistic = all(map(is_one_plus_exp, origins(_floats(step)[-1].source)))


def _find_saved_results(tape: Tape) -> None:
    """A backward pass may start from the results as they were stored, as torch's own softmax and sigmoid do."""
    if not any(step.is_backward for step in tape.steps):
        return
    for source in tape.sources.values():
        if not source.is_backward and source.dtype.itemsize == 2:
            for origin in origins(source):
                if origin.result_leeway is Leeway.UNFUSED:
                    origin.result_leeway = Leeway.TENSOR_CORES

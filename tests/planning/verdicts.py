"""One seeded case, planned and judged."""

import time
from collections import Counter
from dataclasses import dataclass, replace

from tests.planning import cases, optimum


def case_for(seed):
    """Of every four, one has no node to spare, one has one, and one is a node or more short."""
    case = cases.generate(seed)
    if seed % 4 == 0 or (fewest := optimum.fewest_nodes(case)) is None:
        return case
    limit = {1: round(fewest), 2: round(fewest) + 1, 3: round(fewest * 0.7 - 0.5)}[seed % 4]
    return replace(case, max_workers=max(limit, 1) + len(case.running))


@dataclass
class Verdict:
    case: cases.Case
    bought: Counter
    waiting: Counter
    seconds: float  # Of CPU, for the pass that buys and the one after it.
    purchases: int  # The passes that ordered something.
    is_true: bool  # The solver can put all that we call served on our nodes.
    could_serve_all: bool  # Though we do not.
    could_serve_more: bool
    least: float  # For which the solver serves all that we do.

    @property
    def cost(self):
        return self.case.cost(self.bought)


def judge(case):
    view, began = cases.view_of(case), time.process_time()
    bought, plans = cases.settle(view)
    seconds, waiting = time.process_time() - began, cases.waiting(plans)
    return Verdict(
        case,
        bought,
        waiting,
        seconds,
        len(plans) - 1,
        optimum.Program(case, bought, waiting).is_feasible(),
        bool(waiting) and optimum.could_serve_all(case, bought, waiting),
        bool(waiting) and optimum.could_serve_more(case, bought, waiting),
        optimum.least_for_as_much(case, waiting),
    )

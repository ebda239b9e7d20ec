"""A case as an integer program for HiGHS. It shares no code with the planner that it judges."""

import itertools
import math
from collections import Counter, namedtuple

import highspy

from tests.planning.cases import GIB, fits

_MOST_PATTERNS = 1500
_SECONDS = 120.0

# `parts` are the requests that one of it stands for, which share a node.
Item = namedtuple("Item", "key parts count apart is_floor")


def items_of(case):
    demand = case.demand
    yield from (Item(("task", each), (each,), count, False, False) for each, count in demand.tasks)
    yield from (Item(("request_resources", each), (each,), n, False, True) for each, n in demand.floor)
    for gang in demand.gangs:  # All bundles of one are equal.
        key, bundles = ("placement-group", gang), gang.bundles
        if gang.strategy == "STRICT_PACK":
            yield Item(key, bundles, 1, False, False)
        else:
            yield Item(key, bundles[:1], len(bundles), gang.strategy == "STRICT_SPREAD", False)


def _amount(item, name):
    return dict(item.parts[0].resources).get(name, 0) * len(item.parts) / (GIB if name == "memory" else 1)


def _size(kind, name):
    return kind.resources.get(name, 0) / (GIB if name == "memory" else 1)


def _most(kind, item):
    alone = itertools.takewhile(lambda n: fits(kind, *item.parts * n), range(1, item.count + 1))
    return min(sum(1 for _ in alone), 1 if item.apart else item.count)


class Program:
    """A type has a variable for each way to fill a node or, if those are too many, some for each node."""

    def __init__(self, case, bought=None, waiting=None, more=()):
        """It must serve all but `waiting`, and something of those in `more`. `bought` fixes the new nodes."""
        self.case, self.items = case, list(items_of(case))
        self.highs = highspy.Highs()
        self.highs.setOptionValue("output_flag", False)
        self.highs.setOptionValue("time_limit", _SECONDS)
        self.highs.setOptionValue("threads", 1)
        self._placed = [[] for _ in self.items]
        self.new = {}
        room = case.max_workers - len(case.running)
        for name, kind in case.kinds.items():
            own = [is_idle for each, is_idle in case.running if each == name]
            most = max(min(kind.most - len(own), room), 0) if bought is None else bought[name]
            self.new[name] = nodes = self.highs.addIntegral(0 if bought is None else most, most)
            self._fill(kind, False, nodes + sum(own), most + sum(own))
            self._fill(kind, True, nodes + len(own), most + len(own))
        self.highs.addConstr(self.highs.qsum(self.new.values()) <= room)
        extras = []
        for item, placed in zip(self.items, self._placed, strict=True):
            step = item.count if item.key[0] == "placement-group" else 1
            short = (waiting or Counter())[item.key] * step
            extras.append(self.highs.addIntegral(0, int(item.key in more)))
            self.highs.addConstr(self.highs.qsum(placed) - step * extras[-1] >= item.count - short)
        if more:
            self.highs.addConstr(self.highs.qsum(extras) >= 1)

    def least(self, weight):
        """None if it cannot be done."""
        self.highs.minimize(
            self.highs.qsum(weight(self.case.kinds[name]) * n for name, n in self.new.items())
        )
        status = self.highs.getModelStatus()
        assert status in (highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kInfeasible), status
        return self.highs.getObjectiveValue() if status == highspy.HighsModelStatus.kOptimal else None

    def is_feasible(self):
        return self.least(lambda _: 0) is not None

    def with_gpus(self, most):
        gpus = (self.case.kinds[name].resources.get("GPU", 0) * n for name, n in self.new.items())
        self.highs.addConstr(self.highs.qsum(gpus) <= most)
        return self

    def _fill(self, kind, is_floor, nodes, most_nodes):
        bounds = {
            n: most
            for n, item in enumerate(self.items)
            if item.is_floor == is_floor and (most := _most(kind, item))
        }
        if not (bounds and most_nodes):
            return
        patterns = list(
            itertools.islice(
                self._patterns(kind, sorted(bounds.items(), key=lambda e: e[1]), {}), _MOST_PATTERNS + 1
            )
        )
        if len(patterns) <= _MOST_PATTERNS:
            used = [self.highs.addIntegral(0, most_nodes) for _ in patterns]
            for pattern, count in zip(patterns, used, strict=True):
                for n, each in pattern.items():
                    self._placed[n].append(each * count)
        else:
            enough = sum(math.ceil(self.items[n].count / most) for n, most in bounds.items())
            used = [self._node(kind, bounds) for _ in range(min(most_nodes, enough))]
            for one, following in itertools.pairwise(used):
                self.highs.addConstr(one >= following)
        self.highs.addConstr(self.highs.qsum(used) <= nodes)

    def _patterns(self, kind, bounds, chosen):
        """All of them, but with as many of the last item as fit."""
        (n, most), *rest = bounds
        counts = list(itertools.takewhile(lambda c: self._holds(kind, chosen | {n: c}), range(most + 1)))
        for count in counts if rest else counts[-1:]:
            yield from self._patterns(kind, rest, chosen | {n: count}) if rest else [chosen | {n: count}]

    def _holds(self, kind, counts):
        for name in ("CPU", "memory", "GPU"):
            if sum(_amount(self.items[n], name) * c for n, c in counts.items()) > _size(kind, name) + 1e-9:
                return False
        parts = [dict(p.resources).get("GPU", 0) for n, c in counts.items() for p in self.items[n].parts * c]
        whole = sum(each for each in parts if each >= 1)
        return _on_devices(
            sorted((each for each in parts if 0 < each < 1), reverse=True),
            [1.0] * int(_size(kind, "GPU") - whole),
        )

    def _node(self, kind, bounds):
        highs, is_used = self.highs, self.highs.addBinary()
        counts = {n: highs.addIntegral(0, most) for n, most in bounds.items()}
        for n, count in counts.items():
            self._placed[n].append(count)
            highs.addConstr(count <= bounds[n] * is_used)
        for name in ("CPU", "memory", "GPU"):
            highs.addConstr(
                highs.qsum(_amount(self.items[n], name) * c for n, c in counts.items())
                <= _size(kind, name) * is_used
            )
        each_part = {n: _amount(self.items[n], "GPU") / len(self.items[n].parts) for n in counts}
        if fractions := sorted({each for each in each_part.values() if 0 < each < 1}):
            ways = itertools.product(*(range(int(1 / each) + 1) for each in fractions))
            devices = {
                way: highs.addIntegral(0)
                for way in ways
                if sum(c * f for c, f in zip(way, fractions, strict=True)) <= 1
            }
            whole = (_amount(self.items[n], "GPU") * c for n, c in counts.items() if each_part[n] >= 1)
            highs.addConstr(highs.qsum([*whole, *devices.values()]) <= _size(kind, "GPU"))
            for place, fraction in enumerate(fractions):
                asked = (len(self.items[n].parts) * c for n, c in counts.items() if each_part[n] == fraction)
                highs.addConstr(highs.qsum(asked) <= highs.qsum(way[place] * c for way, c in devices.items()))
        return is_used


def _on_devices(parts, devices):
    if not parts:
        return True
    first, *rest = parts
    for left in sorted({each for each in devices if each + 1e-9 >= first}):
        others = list(devices)
        others.remove(left)
        if _on_devices(rest, [*others, round(left - first, 6)]):
            return True
    return False


def cheapest(case):
    return Program(case).least(lambda kind: kind.price)


def fewest_nodes(case):
    return Program(case).least(lambda _: 1)


def _gpus(case, bought):
    return sum(case.kinds[name].resources.get("GPU", 0) * count for name, count in bought.items())


def _plain(case):
    """What no GPU is bought for, with its counts."""
    kinds = [kind for kind in case.kinds.values() if "GPU" not in kind.resources]
    items = (item for item in items_of(case) if any(fits(kind, *item.parts) for kind in kinds))
    return Counter({item.key: 1 if item.key[0] == "placement-group" else item.count for item in items})


def least_for_as_much(case, waiting):
    """With GPU nodes only if something needs one."""
    program = Program(case, None, waiting)
    has_only_plain_work = len(_plain(case)) == len(program.items)
    return (program.with_gpus(0) if has_only_plain_work else program).least(lambda kind: kind.price)


def could_serve_all(case, bought, waiting):
    """With no GPU added for plain work; or, with any number of GPUs, all that needs them."""
    plain, gpus = _plain(case), _gpus(case, bought)
    if (
        bought.total() + len(case.running) >= case.max_workers
    ):  # The GPUs of the fewest nodes count as needed.
        fewest = Program(case, None, plain).least(lambda kind: 1000 + kind.resources.get("GPU", 0))
        gpus = max(gpus, round(fewest or 0) % 1000)
    if Program(case).with_gpus(gpus).is_feasible():
        return True
    let_go = Counter({key: waiting[key] if key[0] == "placement-group" else n for key, n in plain.items()})
    return bool(waiting.keys() - plain.keys()) and Program(case, None, let_go).is_feasible()


def could_serve_more(case, bought, waiting):
    """All that is served, and one request or group more. No GPU is added for what needs none."""
    if Program(case, None, waiting, more=waiting).with_gpus(_gpus(case, bought)).is_feasible():
        return True
    more = waiting.keys() - _plain(case).keys()
    return bool(more) and Program(case, None, waiting, more).is_feasible()

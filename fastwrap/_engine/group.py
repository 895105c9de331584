"""Several shards as one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastwrap import _core
from fastwrap._engine.messages import Answered, Call, Failed, Reply, Request, Reset, Step, Stepped
from fastwrap._engine.shard import Shard

#: By member, the envs that it has of a request's, and their places among those.
_Route = dict[int, tuple[list[int], list[int]]]


class _Open(NamedTuple):
    route: _Route
    is_call: bool
    #: By member.
    replies: dict[int, Reply]


class Group:
    """Cuts each request up among its members, and joins their replies.

    Each env's replies come in order, but one need not wait for a request to other members. So a
    slow reset holds up no more envs than it would without the group.
    """

    def __init__(
        self, shares: Sequence[tuple[Shard, range]], broadcast: _core.BroadcastFutex | None
    ) -> None:
        self._members, self._broadcast = [shard for shard, _ in shares], broadcast
        self._owners = {env: member for member, (_, ids) in enumerate(shares) for env in ids}
        self._all = sorted(self._owners)
        self._route_of_all = self._route(self._all)
        self._open: dict[int, _Open] = {}
        self._lost: Failed | None = None

    def submit(self, request_id: int, request: Request) -> None:
        envs = getattr(request, "envs", self._all)
        route = self._route_of_all if envs == self._all else self._route(envs)
        for member, (ids, places) in route.items():
            self._members[member].submit(request_id, _part_of(request, ids, places))
        self._open[request_id] = _Open(route, type(request) is Call, {})
        if self._broadcast is not None:
            self._broadcast.wake()

    def poll(self) -> tuple[int, Reply] | None:
        self._gather()
        behind: set[int] = set()
        for request_id, request in self._open.items():
            reply = self._lost or _joined(request)
            if reply is not None and behind.isdisjoint(request.route):
                del self._open[request_id]
                return request_id, reply
            behind.update(request.route)
        return None

    def close(self, *, force: bool = False) -> bool:
        self._members = [shard for shard in self._members if not shard.close(force=force)]
        return not self._members

    def missing(self) -> int:
        """How many replies the members must give, at the least, before the group has one."""
        return min((len(each.route) - len(each.replies) for each in self._open.values()), default=1)

    def _route(self, envs: list[int]) -> _Route:
        route: _Route = {}
        for place, env in enumerate(envs):
            ids, places = route.setdefault(self._owners[env], ([], []))
            ids.append(env)
            places.append(place)
        return route

    def _gather(self) -> None:
        for member, shard in enumerate(self._members):
            while self._lost is None and (answer := shard.poll()) is not None:
                request_id, reply = answer
                if type(reply) is Failed and reply.is_lost:
                    self._lost = reply
                elif request_id in self._open:
                    self._open[request_id].replies[member] = reply


def _part_of(request: Request, ids: list[int], places: list[int]) -> Request:
    pick = _core.pick
    match request:
        case Step(_, actions, slot):
            return Step(ids, pick(actions, places), slot)
        case Reset(_, seeds, options, slot):
            return Reset(ids, pick(seeds, places), pick(options, places), slot)
        case Call(arguments=arguments):
            return request._replace(envs=ids, arguments=pick(arguments, places))
    return request


def _joined(request: _Open) -> Reply | None:
    """None while more is to come. Only in a call does one member's failure wait for the others."""
    route, is_call, replies = request
    in_order: list[Any] = [replies.get(member) for member in route]
    failed = next((reply for reply in in_order if type(reply) is Failed), None)
    if len(replies) < len(route):
        return None if is_call else failed
    if failed or len(route) == 1:
        return failed or replies[next(iter(route))]
    by_place: dict[int, Any] = {}
    for (_, places), reply in zip(route.values(), in_order, strict=True):
        by_place.update(zip(places, reply[0], strict=False))  # The infos, or any results.
    values = [by_place[place] for place in range(len(by_place))]
    if type(in_order[0]) is Answered:
        return Answered(values, any(reply.has_changed for reply in in_order))
    joined = Stepped(values, {}, [], {})
    for _, endings, retired, reward_arrays in in_order:
        joined.endings.update(endings)
        joined.retired.extend(retired)
        joined.reward_arrays.update(reward_arrays)
    return joined

"""The keepers of a job on several nodes, linked directly so as to need no server or worker.

The head runs the command, and ends with every node's step in hand. A member runs what `mpirun`
asks of it. Either ends its processes when the other has gone, or has been silent for too long.
"""

import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import zmq

from jobwise.execution.keeper import Keeper
from jobwise.execution.loop import Callback
from jobwise.execution.nodes import messages as messages
from jobwise.execution.nodes.messages import ForSession, Ranks, ToHead, ToMember
from jobwise.execution.nodes.remote_shell import RemoteShell
from jobwise.execution.watching.clocks import on_our_clock
from jobwise.execution.watching.stall import StallWatch, all_wait_in_mpi, launchers_here, ranks_here
from jobwise.model.failure.evidence import Step
from jobwise.model.failure.trace import Trace
from jobwise.model.units import format_duration
from jobwise.transport.link import Event, Hub, Spoke

PING_INTERVAL = 1.0
JOIN_PATIENCE = 60.0
SAMPLE_PATIENCE = 30.0
MAX_REFUSALS_KEPT = 20


class _NodeLinks(ABC):
    def __init__(
        self,
        keeper: Keeper,
        link: Hub[ToHead] | Spoke[ToMember],
        hosts: Sequence[str],
        node: int,
        lost_after: float,
    ) -> None:
        self._keeper, self._hosts, self._node, self._lost_after = keeper, hosts, node, lost_after
        self._link = link
        self._to_self: deque[ForSession] = deque()
        self.shell = RemoteShell(keeper, hosts, node, self._route, self._refuse)
        for socket in link.sockets:
            keeper.watch(int(socket.getsockopt(zmq.FD)), self._drain)
        self._drain_soon()

    def close(self) -> None:
        self.shell.close()
        for callback in (self._drain, self._tick):
            self._keeper.cancel_call(callback)
        for socket in self._link.sockets:
            self._keeper.unwatch(int(socket.getsockopt(zmq.FD)))
        self._link.close()

    def _drain_soon(self) -> None:
        """ZeroMQ's descriptor signals only changes, and a send can swallow one."""
        self._keeper.call_after(0, self._drain)

    def _drain(self) -> None:
        while self._to_self:
            self.shell.handle(self._to_self.popleft())
        if self._receive():
            self._drain_soon()

    def _route(self, message: ForSession) -> None:
        if message.to == self._node:
            self._to_self.append(message)
        else:
            self._pass_on(message)
        self._drain_soon()

    @abstractmethod
    def _receive(self) -> bool:
        """Handle what has come, and say whether anything had."""

    @abstractmethod
    def _pass_on(self, message: ForSession) -> None: ...

    @abstractmethod
    def _refuse(self, host: str) -> None: ...

    @abstractmethod
    def _tick(self) -> None: ...


@dataclass(slots=True)
class _Member:
    name: str
    heard_at: float
    peer: bytes | None = None
    ready: bool = False
    command_ended: bool = False
    round_trip: float = math.inf
    clock_ahead: float = 0.0
    ranks: Ranks = field(default_factory=Ranks)
    owes_sample: bool = False
    sample: Step | None = None
    step: Step | None = None  # once it has finished, or is lost


class Head(_NodeLinks):
    def __init__(
        self, keeper: Keeper, hub: Hub[ToHead], hosts: Sequence[str], lost_after: float
    ) -> None:
        super().__init__(keeper, hub, hosts, 0, lost_after)
        self._hub = hub
        self._members = [_Member(name, time.monotonic()) for name in hosts[1:]]
        self._stall = StallWatch()
        self._after_samples: list[Callback] = []
        self._running = self._finishing = False
        self.refused_hosts: list[str] = []
        self._tick()

    def gather(self, give_up: Callable[[], bool]) -> str | None:
        """Wait until every node is ready. If one never is, say why."""
        members = self._members

        def is_hopeless() -> bool:
            return give_up() or any(member.step and member.step.lost for member in members)

        self._keeper.wait_until(
            lambda: all(m.peer for m in members) or is_hopeless(), JOIN_PATIENCE
        )
        if all(member.peer for member in members):
            self._keeper.wait_until(
                lambda: all(m.ready or m.step for m in members) or is_hopeless()
            )
        absent = [m.name for m in members if not m.peer or (m.step and m.step.lost)]
        return f"{', '.join(absent)} could not reach {self._hosts[0]}" if absent else None

    def go(self, scratch: bytes) -> None:
        self._running = True
        self._broadcast(messages.Go(scratch))
        self._react()

    def finish(self, *, succeeded: bool = False) -> tuple[Step, ...]:
        self._running, self._finishing = False, True
        self._broadcast(messages.Finish(succeeded))
        self._keeper.wait_until(lambda: all(m.step or not m.peer for m in self._members))
        return tuple(on_our_clock(m.step, m.clock_ahead) for m in self._members if m.step)

    def sample(self, then: Callback, rounds: int) -> None:
        """Have every member take its stacks, for `samples`."""
        self._after_samples.append(then)
        if len(self._after_samples) == 1:
            for member in self._members:
                member.owes_sample, member.sample = True, None
            self._broadcast(messages.SampleNode(rounds))
            self._keeper.call_after(SAMPLE_PATIENCE, self._end_sampling)
            self._react()

    def samples(self) -> tuple[Step, ...]:
        steps = ((m.step or m.sample or Step(m.name), m.clock_ahead) for m in self._members)
        return tuple(on_our_clock(step, ahead) for step, ahead in steps)

    def close(self) -> None:
        self._end_sampling()
        super().close()

    def _receive(self) -> bool:
        news = self._hub.receive()
        for peer, message in news:
            if isinstance(message, messages.Join) and 0 < message.node < len(self._hosts):
                self._members[message.node - 1].peer = peer
                self._hub.send(
                    peer, messages.Finish() if self._finishing else messages.Ping(time.time())
                )
            if member := next((one for one in self._members if one.peer == peer), None):
                member.heard_at = time.monotonic()
                self._hear(member, message)
        if news:
            self._react()
        return bool(news)

    def _hear(self, member: _Member, message: object) -> None:
        match message:
            case _ if isinstance(message, ForSession):
                self._route(message)
            case messages.MemberReady():
                member.ready = True
            case messages.Pong():
                member.ranks = message.ranks
                round_trip = time.time() - message.sent_at
                ahead = message.clock - message.sent_at - round_trip / 2
                was_set = abs(ahead - member.clock_ahead) > round_trip + member.round_trip
                if round_trip >= 0 and (round_trip < member.round_trip or was_set):
                    member.round_trip, member.clock_ahead = round_trip, ahead
            case messages.NodeSampled():
                member.owes_sample, member.sample = False, message.step
            case messages.CommandEnded():
                member.command_ended = True
            case messages.HostRefused():
                self._refuse(message.host)
            case messages.Finished():
                member.step = message.step
                self._hub.send(member.peer or b"", messages.Farewell())
            case Event.DISCONNECTED:
                self._lose(member, f"the job's keeper on {member.name} died")

    def _react(self) -> None:
        members = self._members
        if self._after_samples and not any(m.owes_sample and not m.step for m in members):
            self._end_sampling()
        if not self._running:
            return
        # A member finishes by itself only when it cannot go on.
        if step := next((member.step for member in members if member.step), None):
            if step.stop and step.stop.reason == "cancelled":  # the order reached it before us
                self._keeper.stop("cancelled", step.stop.detail)
            else:
                self._keeper.stop("stalled", f"because its part on {step.node} had ended")
        elif all(member.command_ended for member in members) and not (
            (running := self._keeper.running) and running.guests
        ):
            self._keeper.stop_lingering()

    def _lose(self, member: _Member, reason: str) -> None:
        if member.step is None:
            member.step = Step(member.name, ended_at=time.time(), lost=reason, node_failed=True)
            member.clock_ahead = 0
            self.shell.lose(self._members.index(member) + 1)

    def _tick(self) -> None:
        now = time.monotonic()
        self._keeper.call_after(PING_INTERVAL, self._tick)
        for member in self._members:
            if member.peer and now - member.heard_at > self._lost_after:
                silence = format_duration(self._lost_after)
                self._lose(member, f"{member.name} was out of reach for {silence}")
        self._react()
        others = [member.ranks for member in self._members]
        trace = self._keeper.trace_so_far()
        in_doubt = bool(self.refused_hosts or trace.ends or any(ranks.ended for ranks in others))
        self._broadcast(messages.Ping(time.time(), count_ranks=in_doubt))
        if self._running and in_doubt:
            nodes = [ranks_here(trace, count_alive=True), *others]
            if self._stall.is_due(now, nodes, launchers_here(), refusals=len(self.refused_hosts)):
                self._keeper.inspect(self._end_if_stalled)

    def _end_if_stalled(self, step: Step | None) -> None:
        nodes = [ranks_here(Trace(), count_alive=True), *(member.ranks for member in self._members)]
        if step and all_wait_in_mpi([step, *self.samples()], nodes):
            self._keeper.stop("stalled")

    def _end_sampling(self) -> None:
        self._keeper.cancel_call(self._end_sampling)
        waiting, self._after_samples = self._after_samples, []
        for callback in waiting:
            self._keeper.call(callback)

    def _broadcast(self, message: ToMember) -> None:
        self._hub.broadcast(message)
        self._drain_soon()

    def _pass_on(self, message: ForSession) -> None:
        if peer := self._members[message.to - 1].peer:
            self._hub.send(peer, message)

    def _refuse(self, host: str) -> None:
        if host not in self.refused_hosts and len(self.refused_hosts) < MAX_REFUSALS_KEPT:
            self.refused_hosts.append(host)


class Member(_NodeLinks):
    def __init__(
        self,
        keeper: Keeper,
        spoke: Spoke[ToMember],
        hosts: Sequence[str],
        node: int,
        lost_after: float,
    ) -> None:
        super().__init__(keeper, spoke, hosts, node, lost_after)
        self._spoke = spoke
        self._heard_at = time.monotonic()
        self._early: list[ForSession] | None = []  # until our own step has begun
        self._is_ready = self._is_heard = False
        self.head_scratch: bytes | None = None
        self.dismissed = False
        self._tick()

    def await_go(self) -> bool:
        """Waits for the head's word to start. False if the job is not going to run."""
        self._is_ready = True
        self._send(messages.MemberReady())
        self._keeper.wait_until(lambda: self.head_scratch or self.dismissed)
        return not self.dismissed

    def begin(self) -> None:
        self._to_self.extend(self._early or ())
        self._early = None
        self._drain_soon()

    def command_ended(self) -> None:
        self._send(messages.CommandEnded())

    def finish(self, step: Step) -> None:
        self._keeper.wait_until(lambda: self._spoke.connected or self.dismissed)
        self._send(messages.Finished(step))
        # Closing the link drops what a slow network has not yet carried.
        self._keeper.wait_until(
            lambda: self._is_heard or not self._spoke.connected, self._lost_after
        )

    def dismiss(self, why: str, *, succeeded: bool = False) -> None:
        self.dismissed = True
        self._keeper.wind_down(why, succeeded=succeeded)

    def _receive(self) -> bool:
        news = self._spoke.receive()
        for message in news:
            if not isinstance(message, Event):
                self._heard_at = time.monotonic()
            self._hear(message)
        return bool(news)

    def _hear(self, message: object) -> None:
        match message:
            case Event.CONNECTED if not self.dismissed:
                self._send(messages.Join(self._node))
                if self._is_ready:
                    self._send(messages.MemberReady())
            case Event.DISCONNECTED:
                self.dismiss(f"when its keeper on {self._hosts[0]} had gone")
            case messages.Farewell():
                self._is_heard = True
            case messages.Go():
                self.head_scratch = message.scratch
            case messages.Ping():
                ranks = ranks_here(self._keeper.trace_so_far(), count_alive=message.count_ranks)
                self._send(messages.Pong(message.sent_at, time.time(), ranks))
            case messages.SampleNode():
                self._keeper.inspect(
                    lambda step: self._send(messages.NodeSampled(step)), rounds=message.rounds
                )
            case messages.Finish():
                why = f"when the command on {self._hosts[0]} ended"
                self.dismiss(why, succeeded=message.succeeded)
            case _ if isinstance(message, ForSession):
                (self._to_self if self._early is None else self._early).append(message)

    def _tick(self) -> None:
        self._keeper.call_after(PING_INTERVAL, self._tick)
        if time.monotonic() - self._heard_at > self._lost_after:
            self.dismiss(f"when {self._hosts[0]} had been out of reach for too long")

    def _send(self, message: ToHead) -> None:
        self._spoke.send(message)
        self._drain_soon()

    def _pass_on(self, message: ForSession) -> None:
        self._spoke.send(message)

    def _refuse(self, host: str) -> None:
        self._send(messages.HostRefused(host))

"""How a program makes system calls: their numbers, and the registers that they use."""

import os
import struct
from typing import NamedTuple

from jobwise.recorder.tracing import ptrace

CALL_SIZE = 2  # of the instruction that makes a system call


class Abi(NamedTuple):
    """A system call convention. Registers go by their position in NT_PRSTATUS."""

    word: str  # as `struct` names a signed long
    register_count: int
    pc: int
    sp: int
    result: int  # holds a call's number before it, and its result after it
    number: int  # of the call that the thread is in or is leaving; negative if there is none
    arguments: tuple[int, ...]
    names: dict[int, str]

    @property
    def word_size(self) -> int:
        return struct.calcsize(self.word)

    def number_of(self, name: str) -> int:
        return next(number for number, known in self.names.items() if known == name)


def _names(table: str) -> dict[int, str]:
    entries = (entry.split("=") for entry in table.split())
    return {int(number): name for name, number in entries}


X86_64 = Abi(
    word="q",
    register_count=27,
    pc=16,
    sp=19,
    result=10,
    number=15,
    arguments=(14, 13, 12, 7, 9, 8),
    names=_names(
        """
        read=0 write=1 open=2 close=3 poll=7 readv=19 writev=20 select=23 pause=34 nanosleep=35
        sendfile=40 connect=42 accept=43 sendto=44 recvfrom=45 sendmsg=46 recvmsg=47 execve=59
        wait4=61 semop=65 msgsnd=69 msgrcv=70 fcntl=72 flock=73 ptrace=101 sigtimedwait=128
        sigsuspend=130 futex=202 io_getevents=208 restart_syscall=219 semtimedop=220
        clock_nanosleep=230 epoll_wait=232 tgkill=234 mq_timedsend=242 mq_timedreceive=243
        waitid=247 openat=257 pselect6=270 ppoll=271 set_robust_list=273 get_robust_list=274
        epoll_pwait=281 accept4=288 recvmmsg=299 sendmmsg=307 getrandom=318 copy_file_range=326
        preadv2=327 pwritev2=328 io_pgetevents=333 io_uring_enter=426 epoll_pwait2=441
        futex_waitv=449
        """
    ),
)
I386 = Abi(
    word="i",
    register_count=17,
    pc=12,
    sp=15,
    result=6,
    number=11,
    arguments=(0, 1, 2, 3, 4, 5),
    names=_names(
        """
        read=3 write=4 close=6 execve=11 socketcall=102 ipc=117 readv=145 writev=146
        sigtimedwait=177 sendfile=187 sendfile64=239 io_getevents=247 epoll_wait=256
        set_robust_list=311 get_robust_list=312 epoll_pwait=319 recvmmsg=337 sendmmsg=345
        getrandom=355 connect=362 accept4=364 sendto=369 sendmsg=370 recvfrom=371 recvmsg=372
        copy_file_range=377 preadv2=378 pwritev2=379 io_pgetevents=385 semtimedop_time64=420
        sigtimedwait_time64=421 io_uring_enter=426 epoll_pwait2=441
        """
    ),
)
AARCH64 = Abi(
    word="q",
    register_count=34,
    pc=32,
    sp=31,
    result=0,
    number=8,
    arguments=(0, 1, 2, 3, 4, 5),
    names=_names(
        """
        io_getevents=4 epoll_pwait=22 fcntl=25 flock=32 openat=56 close=57 read=63 write=64
        readv=65 writev=66 sendfile=71 pselect6=72 ppoll=73 waitid=95 futex=98 nanosleep=101
        clock_nanosleep=115 ptrace=117 restart_syscall=128 tgkill=131 sigsuspend=133
        sigtimedwait=137 mq_timedsend=182 mq_timedreceive=183 msgrcv=188 msgsnd=189 semtimedop=192
        semop=193 accept=202 connect=203 sendto=206 recvfrom=207 sendmsg=211 recvmsg=212 execve=221
        accept4=242 recvmmsg=243 wait4=260 sendmmsg=269 io_uring_enter=426 epoll_pwait2=441
        futex_waitv=449
        """
    ),
)
NATIVE = AARCH64 if os.uname().machine == "aarch64" else X86_64
# On AArch64 a call's result overwrites its first argument, so it cannot be made again.
CAN_REPEAT_CALLS = NATIVE is X86_64
_BY_SIZE = {abi.register_count * abi.word_size: abi for abi in (X86_64, I386, AARCH64)}


class Syscall(NamedTuple):
    name: str  # empty for a call that we do not know
    arguments: tuple[int, ...]


class Registers(NamedTuple):
    """The registers of a stopped thread, as unsigned numbers."""

    abi: Abi
    values: tuple[int, ...]

    @classmethod
    def of(cls, tid: int) -> "Registers":
        data = ptrace.general_registers(tid)
        abi = _BY_SIZE[len(data)]
        return cls(abi, tuple(memoryview(data).cast("I" if abi is I386 else "Q")))

    def apply(self, tid: int) -> None:
        layout = f"{len(self.values)}{self.abi.word.upper()}"
        ptrace.set_general_registers(tid, struct.pack(layout, *self.values))

    @property
    def is_in_call(self) -> bool:
        return self._signed(self.abi.number) >= 0

    @property
    def result(self) -> int:
        return self._signed(self.abi.result)

    @property
    def call(self) -> Syscall:
        name = self.abi.names.get(self.values[self.abi.number], "")
        return Syscall(name, tuple(self.values[index] for index in self.abi.arguments))

    def changed(self, changes: dict[int, int]) -> "Registers":
        size = 1 << 8 * self.abi.word_size
        values = (changes.get(index, value) % size for index, value in enumerate(self.values))
        return Registers(self.abi, tuple(values))

    def returning(self, result: int) -> "Registers":
        """The registers with the call over, so that no later stop takes it as interrupted."""
        return self.changed({self.abi.result: result, self.abi.number: -1})

    def calling(self, call: Syscall | None = None) -> "Registers":
        """The registers back at the call's instruction, to make it again or to make another."""
        abi = self.abi
        changes = dict(zip(abi.arguments, call.arguments, strict=False)) if call else {}
        changes[abi.result] = abi.number_of(call.name) if call else self.values[abi.number]
        changes[abi.pc] = self.values[abi.pc] - CALL_SIZE
        return self.changed(changes)

    def _signed(self, index: int) -> int:
        value, size = self.values[index], 1 << 8 * self.abi.word_size
        return value - size if 2 * value >= size else value

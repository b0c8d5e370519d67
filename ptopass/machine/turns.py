"""Lets several cores execute in turn: one goes on until it must wait, and then the first that can go on does.

An interpreter keeps its place on Python's stack, so each core has a thread. Only one ever runs, in an order that
depends on nothing but the kernel and its inputs.
"""

from collections.abc import Callable, Sequence
from threading import Lock, Thread

from ptopass.machine.handles import Stop

WAITS = "waits for another core"
_CALLER = -1


class Turns:
    def __init__(self) -> None:
        self._waiting: dict[int, Callable[[], bool]] = {}
        self._turns: dict[int, Lock] = {}
        """Each is released when its thread may go on."""
        self._is_over = False
        self._error: BaseException | None = None

    def run(self, cores: Sequence[Callable[[], object]]) -> None:
        """Returns when all have ended. Those that wait when none can go on are stopped."""
        for number in (_CALLER, *range(len(cores))):
            self._turns[number] = Lock()
            self._turns[number].acquire()
        for number, core in enumerate(cores):
            self._waiting[number] = lambda: True
            Thread(target=self._execute, args=(number, core), daemon=True).start()
        self._hand_over()
        self._turns[_CALLER].acquire()
        if self._error:
            raise self._error

    def wait(self, number: int, can_go_on: Callable[[], bool]) -> None:
        """Called by the core whose turn it is."""
        if not can_go_on():
            self._waiting[number] = can_go_on
            self._hand_over()
            self._turns[number].acquire()
            if self._is_over:
                raise Stop(WAITS)

    def _hand_over(self) -> None:
        ready = [number for number, can_go_on in self._waiting.items() if can_go_on()]
        self._is_over |= not ready
        number = min(ready or self._waiting, default=_CALLER)
        self._waiting.pop(number, None)
        self._turns[number].release()

    def _execute(self, number: int, core: Callable[[], object]) -> None:
        self._turns[number].acquire()
        try:
            if not self._error:
                core()
        except BaseException as error:  # `run` raises it in the caller's thread.
            self._error, self._is_over = error, True
        self._hand_over()

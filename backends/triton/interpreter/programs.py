"""Runs the programs of a launch one at a time. One that waits for a later one keeps its place in a thread."""

import math
import threading
from collections import deque
from collections.abc import Callable

import numpy as np
from triton.runtime import interpreter

Grid = tuple[int, int, int]
# After so many turns of waiting loops in which no program got any further, none ever will.
MOST_IDLE_TURNS = 5000

_running: list["Programs"] = []


class Deadlock(Exception):
    pass


def running() -> "Programs":
    return _running[-1]


class Programs:
    def __init__(self, grid: Grid, program: Callable[[], object]) -> None:
        self.grid, self._program = grid, program
        self.current = self._started = self._idle_turns = 0
        self._waiting: deque[threading.Semaphore] = deque()
        self._error: BaseException | None = None
        # What the current program has found in flags since its loop's last turn, and in the turn before.
        self._polled: list[bytes] = []
        self._polled_before: list[bytes] = []

    def index_of(self, number: int) -> Grid:
        """Programs are numbered in the order in which a GPU starts them."""
        width, height, _ = self.grid
        return number % width, number // width % height, number // (width * height)

    def run(self) -> None:
        _running.append(self)
        try:
            interpreter.interpreter_builder.set_grid_dim(*self.grid)
            self._work()
            while self._waiting:
                self._let_another_run()
        finally:
            _running.pop()
        if self._error:
            raise self._error

    def note_poll(self, found: bytes) -> None:
        self._polled.append(found)

    def before_iteration(self) -> None:
        """A `while` loop that finds the same in its flags as in its last turn is waiting for another program."""
        polled, is_waiting = self._polled, bool(self._polled) and self._polled == self._polled_before
        self._idle_turns = self._idle_turns + 1 if is_waiting else 0
        if self._idle_turns > MOST_IDLE_TURNS:
            raise Deadlock("the kernel waits for ever, for a flag or a lock that no program changes")
        if is_waiting:
            own = self.current
            self._let_another_run()
            if self._error:
                raise self._error
            self._enter(own)
        self._polled, self._polled_before = [], polled

    def _has_unstarted(self) -> bool:
        return self._started < math.prod(self.grid) and not self._error

    def _enter(self, number: int) -> None:
        self.current, self._polled, self._polled_before = number, [], []
        interpreter.interpreter_builder.set_grid_idx(*self.index_of(number))

    def _work(self) -> None:
        try:
            with np.errstate(all="ignore"):
                while self._has_unstarted():
                    self._enter(self._started)
                    self._started, self._idle_turns = self._started + 1, 0
                    self._program()
        except BaseException as error:  # it is raised again once every thread has ended
            self._error = self._error or error

    def _work_in_thread(self) -> None:
        self._work()
        self._waiting.popleft().release()

    def _let_another_run(self) -> None:
        turn = threading.Semaphore(0)
        self._waiting.append(turn)
        if self._has_unstarted():
            try:
                threading.Thread(target=self._work_in_thread, daemon=True).start()
            except RuntimeError:  # the system has no more threads to give
                self._waiting.pop()
                raise
        else:
            self._waiting.popleft().release()
        turn.acquire()

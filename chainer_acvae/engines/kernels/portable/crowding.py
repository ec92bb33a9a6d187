"""Notices when other work has the cores, so that helpers would only get in the caller's way."""

import time

WINDOW, REST, AWAY = 0.06, 1.0, 0.03  # seconds
LEAST_SHARE = 0.75  # of a window, for which the calling thread has to run


class Crowding:
    def __init__(self) -> None:
        self._last, self._passed, self._ran, self._rest_until = (-REST, 0.0), 0.0, 0.0, 0.0

    def is_crowded(self) -> bool:
        """To be asked by one thread, several times a step."""
        now, ran = time.perf_counter(), time.thread_time()
        if now < self._rest_until:
            return True
        if now - self._last[0] < AWAY:  # a longer gap was spent on something else
            self._passed += now - self._last[0]
            self._ran += ran - self._last[1]
        if self._passed > WINDOW:
            if self._ran < LEAST_SHARE * self._passed:
                self._rest_until = now + REST
            self._passed = self._ran = 0.0
        self._last = now, ran
        return now < self._rest_until

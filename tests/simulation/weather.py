"""The faults of one run as they happen, and a call over a network that has them."""

import asyncio
import random
from collections import Counter

from tests.simulation.scenario import STORM_S


class Weather:
    def __init__(self, seed, faults, clock, say):
        self.dice, self.clock, self.say = random.Random(f"weather {seed}"), clock, say
        self.met = Counter()
        self._faults = faults

    def strikes(self, fault, chance, what=""):
        """`chance` is that at full strength."""
        if fault not in self._faults or self.clock.now >= STORM_S or self.dice.random() >= chance * self._faults[fault]:
            return False
        self.met[fault] += 1
        self.say(f"FAULT {fault} {what}")
        return True

    def ends_at(self, longest_s):
        """Of a fault that begins now."""
        return min(STORM_S, self.clock.now + self.dice.uniform(5, longest_s))

    def thread_delay(self):
        return self.dice.uniform(1, 40) if self.strikes("slow thread", 0.01) else self.dice.random() / 50


class Wire:
    """To one server. A request that has been sent arrives whether or not its sender still lives."""

    def __init__(self, name, weather, timeout_s, error):
        self._name, self._weather, self._timeout_s, self._error = name, weather, timeout_s, error
        self.down_until = 0.0

    def tick(self):
        if self._weather.strikes("outage", 0.015, self._name):
            self.down_until = self._weather.ends_at(400)

    async def call(self, what, serve):
        process, weather, timeout_s = asyncio.get_running_loop(), self._weather, self._timeout_s
        if process.dead:
            raise asyncio.CancelledError
        clock, dice, what = weather.clock, weather.dice, f"{self._name} {what}"
        there_s, back_s, reply = dice.uniform(0.01, 0.5), dice.uniform(0.01, 0.5), process.create_future()
        if clock.now < self.down_until or weather.strikes("lost request", 0.15, what):
            there_s = None
        elif weather.strikes("late request", 0.15, what):
            there_s = weather.ends_at(5 * timeout_s) - clock.now
        elif weather.strikes("lost reply", 0.15, what):
            back_s = None
        elif weather.strikes("late reply", 0.2, what):
            back_s = dice.uniform(0.3, 1.1) * timeout_s

        def arrive():
            result = serve()
            if back_s is not None:
                process.call_later(back_s, lambda: reply.done() or reply.set_result(result))

        if there_s is not None:
            clock.after(there_s, arrive)
        try:
            async with asyncio.timeout(timeout_s):
                result = await reply
        except TimeoutError:
            raise self._error(f"{self._name}: no answer") from None
        if isinstance(result, Exception):
            raise result
        return result

"""Virtual time, and an event loop on it that can be frozen or killed between any two callbacks."""

import asyncio
import contextvars
import heapq
import itertools

# 2027-03-15T00:00Z. No step of the clock leaves this month, and with it a monthly budget.
EPOCH = 1_805_068_800
# Each callback takes this long, so that a loop which never waits still gets somewhere.
STEP_S = 1e-5


class Clock:
    def __init__(self):
        self.now = 0.0
        self.error_s = 0.0  # of the daemon's host. The pool and the sites keep the true time
        self._due, self._order = [], itertools.count()

    def monotonic(self):
        return self.now

    def wall(self):
        return EPOCH + self.now + self.error_s

    def at(self, when, call):
        heapq.heappush(self._due, (max(when, self.now), next(self._order), call))

    def after(self, delay_s, call):
        self.at(self.now + delay_s, call)

    def step(self):
        when, _, call = heapq.heappop(self._due)
        self.now = max(when, self.now + STEP_S)
        call()


class _Handle:
    def __init__(self, process, call, arguments, context):
        self._process, self._call, self._arguments = process, call, arguments
        self._context = context or contextvars.copy_context()

    def cancel(self):
        self._call = None

    def __call__(self):
        if self._call:
            self._process.turn(self)

    def run(self):
        self._context.run(self._call, *self._arguments)


class _Task(asyncio.Task):
    """A task group cancels its tasks in the order of a set, which must not depend on addresses."""

    def __init__(self, coroutine, serial, **settings):
        self._serial = serial
        super().__init__(coroutine, **settings)

    def __hash__(self):
        return self._serial


class Process(asyncio.AbstractEventLoop):
    """One life of the daemon. Once it is dead its tasks unwind, but reach neither a thread nor the network."""

    def __init__(self, clock, thread_delay, on_death, on_error):
        self.dead = False
        self.frozen_until = 0.0
        self.steps_left = None  # until it is killed
        self.tasks = {}
        self._clock, self._thread_delay, self._on_death, self._on_error = clock, thread_delay, on_death, on_error
        self._serials = itertools.count(1)

    def turn(self, handle):
        if self._clock.now < self.frozen_until and not self.dead:
            return self._clock.at(self.frozen_until, handle)
        asyncio._set_running_loop(self)
        try:
            handle.run()
        finally:
            asyncio._set_running_loop(None)
        if self.steps_left is not None:
            self.steps_left -= 1
            if self.steps_left <= 0:
                self.kill()
        return None

    def kill(self):
        if not self.dead:
            self.dead = True
            for task in list(self.tasks):
                task.cancel()
            self._on_death()

    def run_in_executor(self, executor, work, *arguments):
        """The work is done at one drawn moment, and its result is heard at a later one."""
        future = self.create_future()

        def do():
            if not self.dead:
                try:
                    settle, result = future.set_result, work(*arguments)
                except Exception as error:
                    settle, result = future.set_exception, error
                self.call_later(self._thread_delay(), lambda: future.done() or settle(result))

        if self.dead:
            future.cancel()
        self.call_later(self._thread_delay(), do)
        return future

    def create_task(self, coroutine, **settings):
        self.tasks[task := _Task(coroutine, next(self._serials), loop=self, **settings)] = None
        task.add_done_callback(self.tasks.pop)
        if self.dead:
            task.cancel()
        return task

    def create_future(self):
        return asyncio.Future(loop=self)

    def call_at(self, when, call, *arguments, context=None):
        self._clock.at(when, handle := _Handle(self, call, arguments, context))
        return handle

    def call_later(self, delay_s, call, *arguments, context=None):
        return self.call_at(self._clock.now + delay_s, call, *arguments, context=context)

    def call_soon(self, call, *arguments, context=None):
        return self.call_at(0, call, *arguments, context=context)

    def time(self):
        return self._clock.now

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        if not self.dead:
            self._on_error(f"{context['message']}: {context.get('exception')!r}")

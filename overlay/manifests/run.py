"""What a manifest comes to, whatever its kind: tasks in containers, and their order."""

from dataclasses import dataclass, field

MOST_JOBS = 10_000

# A value that is known only at run time stands in a text as its name between two NULs, which no user's text holds.
# It is the job's number, or else `TASK/FILE`: a file that an earlier task has left.
MARK = "\0"
NUMBER = f"{MARK}number{MARK}"


def later(task: str, file: str) -> str:
    return f"{MARK}{task}/{file}{MARK}"


@dataclass(frozen=True)
class Output:
    """A file in the container that is brought back under another name."""

    path: str
    file: str
    default: str | None


@dataclass(frozen=True)
class Input:
    """A file or folder that is put into the container."""

    path: str
    content: str  # a text, or an archive that an earlier task has left
    mode: int | None

    @property
    def archive(self) -> str | None:
        """As `TASK/FILE`."""
        return self.content.strip(MARK) if self.content.endswith(f".tar{MARK}") else None


@dataclass(frozen=True)
class Backoff:
    seconds: int
    factor: int
    cap_s: int


@dataclass
class Task:
    name: str
    image: str
    command: list[str]  # empty for the image's entrypoint
    args: list[str]
    env: dict[str, str]
    working_dir: str
    requests: dict[str, str]  # in the submit file's words
    source: str = ""  # a script, whose path is the last argument
    outputs: list[Output] = field(default_factory=list)
    inputs: list[Input] = field(default_factory=list)
    archives: dict[str, str] = field(default_factory=dict)  # the paths that are brought back, by their tar files
    may_fail: bool = False
    deadline_s: int | None = None  # of each try
    grace_s: int | None = None
    retries: int = 0
    backoff: Backoff | None = None
    after: frozenset[str] = frozenset()
    copies: int | None = None  # then its number is the copy's index, and otherwise the count of earlier tries
    throttle: tuple[str, int] | None = None  # a group's name, and how many of it may run at once

    @property
    def jobs(self) -> list[str]:
        return [self.name] if self.copies is None else [f"{self.name}_{n}" for n in range(self.copies)]


@dataclass
class Run:
    kind: str
    name: str
    tasks: list[Task]
    parallelism: int | None = None
    deadline_s: int | None = None  # from submission
    most_failures: int | None = None  # of all jobs together
    most_failed_jobs: int | None = None  # that have used up their retries
    one_success_is_enough: bool = False

"""Which tasks of an Argo DAG wait for which."""

import re
from collections.abc import Container
from graphlib import CycleError, TopologicalSorter

from overlay.manifests.document import Report, Section, Text

_OPERAND = r"[A-Za-z0-9][A-Za-z0-9-]*(?:\.[A-Za-z]+)?"
# What a task's bare name stands for. None is ever daemoned, and a skip is known at submission.
_WENT_WELL = {"", "Succeeded", "Skipped", "Daemoned"}


class Order:
    def __init__(self, tasks: dict[str, Section], report: Report) -> None:
        self._report = report
        self.parents: dict[str, list[str]] = {}
        self.needing_success: list[tuple[Text, str]] = []  # a `depends` that a skip of this task would not satisfy
        conditional = any(task.get("depends") for task in tasks.values())
        for name, task in tasks.items():
            if conditional and task.get("continueOn"):
                report.complain(task["continueOn"], 'Argo does not allow this beside "depends". Use "dependencies"')
            named = [(text, str(text)) for text in task.get("dependencies", [])]
            if depends := task.get("depends"):
                if named:
                    report.complain(depends, '"dependencies" is given too. Keep one')
                named += [(depends, parent) for parent in self._depends(depends)]
            self.parents[name] = self._known(named, tasks)
        try:
            self.sequence = list(TopologicalSorter(self.parents).static_order())
        except CycleError as error:
            cycle = error.args[1]
            report.complain(tasks[cycle[0]], f"tasks wait for each other: {' -> '.join(cycle[:20])}. Break the cycle")
            self.sequence = []
        self._bits = {name: 1 << n for n, name in enumerate(self.sequence)}
        self._ancestors = dict.fromkeys(self.sequence, 0)
        for name in self.sequence:
            for parent in self.parents[name]:
                self._ancestors[name] |= self._ancestors[parent] | self._bits[parent]

    def towards(self, targets: list[str], text: Text) -> list[str]:
        """The tasks that these need, in order. No target means all."""
        wanted = 0
        for name in self._known([(text, name) for name in targets], self.parents):
            wanted |= self._ancestors.get(name, 0) | self._bits.get(name, 0)
        return [name for name in self.sequence if wanted & self._bits[name] or not targets]

    def precedes(self, earlier: str, name: str) -> bool:
        return bool(self._ancestors[name] & self._bits.get(earlier, 0))

    def _known(self, named: list[tuple[Text, str]], tasks: Container[str]) -> list[str]:
        for text, name in named:
            if name not in tasks:
                self._report.complain(text, f'no task of this DAG is called "{name[:80]}". Correct the name')
        return [name for _, name in named if name in tasks]

    def _depends(self, text: Text) -> list[str]:
        """DAGMan starts a node once all of its parents have succeeded, so no other condition can be kept."""
        shape = re.sub(r"\s", "", re.sub(_OPERAND, "x", text))
        for _ in range(20):
            shape = re.sub(r"\(x((&&x)*|(\|\|x)*)\)", "x", shape)
        terms = [re.findall(_OPERAND, term) for term in text.split("&&")]
        parents = []
        for term in terms:
            names, results = ({operand.partition(".")[n] for operand in term} for n in (0, 2))
            if len(names) == 1 and results <= _WENT_WELL and results & {"", "Succeeded"}:
                parents.append(names.pop())
                if not results & {"", "Skipped"}:
                    self.needing_success.append((text, parents[-1]))
        # An alternative must stand in brackets of its own, or it would reach beyond its task.
        bare = re.sub(rf"\(\s*{_OPERAND}(\s*\|\|\s*{_OPERAND})+\s*\)", "x", text)
        sound = re.fullmatch(r"x((&&x)*|(\|\|x)*)", shape) and (len(terms) == 1 or "||" not in bare)
        if not sound or len(parents) < len(terms):
            cure = 'A task can only wait for others to succeed: write it like "a && b.Succeeded"'
            self._report.complain(text, f'"{text[:80]}" is not supported. {cure}')
        return parents

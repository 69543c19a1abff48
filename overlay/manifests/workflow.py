"""An Argo Workflow as a run: templates and loops are unrolled into tasks."""

import hashlib
import re
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from overlay.manifests import artifacts
from overlay.manifests.conditions import holds
from overlay.manifests.container import task_of
from overlay.manifests.document import Section, Text
from overlay.manifests.loops import turns
from overlay.manifests.order import Order
from overlay.manifests.run import MARK, MOST_JOBS, NUMBER, Backoff, Input, Output, Run, Task, later
from overlay.manifests.values import LARGEST, Budget, Values

MOST_NESTING = 30
BODIES = ("container", "script", "steps", "dag")
CALL_COST = 400  # against the budget, in characters
ENDLESS = 1_000_000  # retries
TAG = re.compile(r"\{\{\s*([^{}\s][^{}]*)\}\}|\{\{=")
# Argo leaves other tags alone: they may belong to the program's own templates.
ARGOS_OWN = re.compile(r"(inputs|outputs|workflow|steps|tasks|pod|node|lastRetry|cronworkflow)\.|(item|retries)(\.|$)")

Lookup = Callable[[str], str | None]


@dataclass(frozen=True)
class Call:
    path: tuple[str, ...]  # the names of the steps that lead here
    after: frozenset[str] = frozenset()
    callers: tuple[int, ...] = ()  # the ids of their templates
    throttle: tuple[str, int] | None = None
    may_fail: Text | None = None  # the field that says so


@dataclass
class Result:
    last: frozenset[str]  # the tasks that whatever follows must wait for
    outputs: dict[str, str] = field(default_factory=dict)
    skipped: bool = False
    broken: bool = False  # it has been complained of, so references to it need not be


class Unroller:
    def __init__(self, manifest: Section, budget: Budget, overrides: Mapping[str, str]) -> None:
        self.budget, self.report = budget, budget.report
        self.spec, self.overrides = manifest.part("spec"), overrides
        self.run = Run("Workflow", Values(budget).run_name(manifest), [])
        self.templates = self._by_name(self.spec.get("templates", []))
        self.used = set[str]()  # the names for which a value on the command line means something
        self.globals = {
            "workflow.name": self.run.name,
            "workflow.namespace": manifest.part("metadata").get("namespace", "default"),
            "workflow.uid": str(uuid.uuid4()),
        } | {f"workflow.parameters.{name}": value for name, value in overrides.items()}
        self._orders: dict[int, Order] = {}

    def unroll(self) -> Run:
        values, arguments = self._values(lambda _: None), dict(self.overrides)
        for name, parameter in self._parameters(self.spec.part("arguments")).items():
            self.used.add(name)
            arguments[name] = self._parameter(
                parameter, arguments.get(name), values, f"Give it one, or use -p {name}=..."
            )
            self.globals[f"workflow.parameters.{name}"] = arguments[name]
        arguments |= self._passed(self.spec, values, lambda _: None)
        self.run.parallelism = values.whole(self.spec, "parallelism") or None
        self.run.deadline_s = values.whole(self.spec, "activeDeadlineSeconds", 1)
        entrypoint = self.report.required(self.spec, "entrypoint")
        if entrypoint is not None and (template := self._template(entrypoint, values)):
            self.used |= self._parameters(template.part("inputs")).keys()
            self._call(template, arguments, Call(()))
            if not self.run.tasks and not self.report.complaints:
                self.report.complain(entrypoint, "it leads to no container or script, so nothing would run")
        return self.run

    def _values(self, lookup: Lookup) -> Values:
        def fill(text: Text) -> str:
            def value_of(tag: re.Match[str]) -> str:
                name = (tag[1] or "=").strip()
                if name.startswith("workflow.parameters."):
                    self.used.add(name.removeprefix("workflow.parameters."))
                value = self.globals.get(name, lookup(name))
                if value is not None and not artifacts.REFERENCE.fullmatch(name):
                    self.budget.spend(len(value) + 10, text)
                    return value
                if name.startswith("="):
                    self.report.complain(text, "expressions in {{= }} are not supported. Compute it in the command")
                elif ARGOS_OWN.match(name):
                    cure = (
                        "Use the result or a parameter of an earlier step that is no loop and cannot be skipped or fail"
                        if name.startswith(("steps.", "tasks."))
                        else "Declare the parameter, or correct the name"
                    )
                    self.report.complain(text, f"{{{{{name[:100]}}}}} is unknown here or not supported. {cure}")
                return tag[0]

            return TAG.sub(value_of, text)

        return Values(self.budget, fill)

    def _by_name(self, sections: list[Section], signs: str = "-") -> dict[str, Section]:
        named: dict[str, Section] = {}
        for section in sections:
            self.budget.spend(10, section)
            if (name := self.report.required(section, "name")) is None:
                continue
            if not re.fullmatch(f"[A-Za-z0-9{signs[:-1]}][A-Za-z0-9{signs}]{{0,127}}", name):
                cure = f"Use up to 128 letters, digits and {' or '.join(signs)}"
                self.report.complain(name, f'"{name[:80]}" cannot be a name. {cure}')
            if name in named:
                self.report.complain(name, f'"{name[:80]}" is also on line {named[name].place.line}. Rename one')
            named[name] = section
        return named

    def _parameters(self, section: Section) -> dict[str, Section]:
        return self._by_name(section.get("parameters", []), "_-")

    def _artifacts(self, section: Section) -> dict[str, Section]:
        return self._by_name(section.get("artifacts", []), "_-")

    def _passed(self, caller: Section, values: Values, lookup: Lookup) -> dict[str, str]:
        """The artifacts among its arguments, under names that no parameter can have."""
        passed = {}
        for name, artifact in self._artifacts(caller.part("arguments")).items():
            if (given := artifacts.content(artifact, values, lookup)) is None:
                self.report.complain(artifact, 'give either "from" or "raw"')
            passed[f"artifacts.{name}"] = given or ""
        return passed

    def _parameter(self, parameter: Section, given: str | None, values: Values, cure: str) -> str:
        if given is None:
            if (text := parameter.get("value", parameter.get("default"))) is None:
                self.report.lacks(parameter, f'the parameter "{parameter["name"][:80]}" has no value. {cure}')
                return "1"
            given = values.text(text)
        self.budget.spend(len(parameter.get("enum", ())), parameter)
        if (choices := parameter.get("enum")) and given not in choices and MARK not in given:
            self.report.complain(choices, f'"{given[:80]}" is not among these. Use one of: {", ".join(choices[:20])}')
        return given

    def _template(self, text: Text, values: Values) -> Section | None:
        if (
            (name := values.fixed(text)) is not None
            and name not in self.templates
            and (self.templates or not self.spec.refused)
        ):
            self.report.complain(text, f'no template is called "{name[:80]}". Correct the name')
        return self.templates.get(name or "")

    def _call(self, template: Section, arguments: Mapping[str, str], call: Call) -> Result:
        self.budget.spend(CALL_COST, template)
        bodies = [body for body in BODIES if body in template]
        if len(bodies) != 1:
            complain = self.report.complain if bodies else self.report.lacks
            complain(template, f"a template needs exactly one of {', '.join(BODIES)}")
            return Result(call.after, broken=True)
        if id(template) in call.callers:
            self.report.complain(template, "it calls itself, and recursion is not supported. Use withSequence")
            return Result(call.after, broken=True)
        if len(call.callers) >= MOST_NESTING:
            self.report.stop(template, f"templates are nested more than {MOST_NESTING} deep. Flatten them")
        scope: dict[str, str] = {}
        values = self._values(scope.get)
        for name, parameter in self._parameters(template.part("inputs")).items():
            cure = "Give it a default, or pass it in the caller's arguments" if call.path else f"Use -p {name}=..."
            scope[f"inputs.parameters.{name}"] = self._parameter(parameter, arguments.get(name), values, cure)
        for name, artifact in self._artifacts(template.part("inputs")).items():
            own = artifacts.content(artifact, values, scope.get)
            if (given := arguments.get(f"artifacts.{name}", own)) is not None:
                scope[f"inputs.artifacts.{name}"] = given
            elif artifact.get("optional", "").lower() != "true":
                self.report.complain(artifact, f'the artifact "{name[:80]}" is not given. Pass it in the arguments')
        if bodies[0] in ("container", "script"):
            if "parallelism" in template:
                self.report.idle[template["parallelism"].place.path] = None
            return self._leaf(template, template[bodies[0]], scope, call)
        if call.may_fail:
            self.report.complain(
                call.may_fail, "this is supported only on a step that is a container or script. Move it"
            )
        for key in ("retryStrategy", "activeDeadlineSeconds", "nodeSelector"):
            if key in template:
                self.report.complain(template[key], "this is supported only on a container or script template. Move it")
        if call.throttle:
            message = "a caller's parallelism is supported only over containers and scripts, and this is neither"
            self.report.complain(template, f"{message}. Set spec.parallelism instead")
        limit = values.whole(template, "parallelism")
        throttle = (f"group{len(self.run.tasks)}", limit) if limit else None
        call = replace(call, callers=(*call.callers, id(template)), throttle=throttle)
        results: dict[str, Result] = {}
        walk, prefix = (self._steps, "steps") if "steps" in template else (self._dag, "tasks")
        result = Result(walk(template[bodies[0]], scope, results, call))
        values = self._values(lookup := _seeing(scope, prefix, results, results.__contains__))
        for name, artifact in self._artifacts(template.part("outputs")).items():
            if "path" in artifact or "from" not in artifact:
                self.report.lacks(artifact, 'in this kind of template, give "from" and no "path"')
            result.outputs[f"artifacts.{name}"] = artifacts.content(artifact, values, lookup) or ""
        for name, output in self._parameters(template.part("outputs")).items():
            result.outputs[f"parameters.{name}"] = self._output(output, "parameter", values) or ""
        return result

    def _output(self, output: Section, key: str, values: Values) -> str | None:
        """Its `value`, or else its `valueFrom.KEY`."""
        source = output.part("valueFrom")
        other = "parameter" if key == "path" else "path"
        if other in source or ("value" in output) == (key in source):
            if not source.refused:
                self.report.lacks(output, f'in this kind of template, give either "value" or "valueFrom.{key}"')
            return None
        return values.text(output["value"] if "value" in output else source[key])

    def _leaf(self, template: Section, container: Section, scope: dict[str, str], call: Call) -> Result:
        self.budget.jobs += 1
        if self.budget.jobs > MOST_JOBS:
            self.report.stop(
                template, f"the file has more than {MOST_JOBS:,} jobs. Give each more work, or split it up"
            )
        name = _node_name(call.path or (template["name"],))
        retrying = template.get("retryStrategy", self.spec.get("retryStrategy"))
        scope |= {"pod.name": f"{self.run.name}-{name.replace('_', '-')}".lower(), "retries": NUMBER}
        values = self._values(scope.get)
        declared = self._parameters(template.part("outputs"))
        for key, output in declared.items():
            if "path" in output.part("valueFrom"):
                scope[f"outputs.parameters.{key}.path"] = values.text(output["valueFrom"]["path"])
        inputs, archives, outputs = self._files(name, template, scope, values)
        nodes = template.part("nodeSelector") or self.spec.part("nodeSelector")
        task = task_of(name, container, nodes, values)
        task.after, task.throttle, task.may_fail = call.after, call.throttle, bool(call.may_fail)
        task.inputs, task.archives = inputs, archives
        task.source = values.text(container["source"]) if "source" in container else ""
        task.deadline_s = values.whole(template, "activeDeadlineSeconds", 1)
        if retrying is not None:
            self._retries(task, retrying, values)
        self.run.tasks.append(task)
        outputs["result"] = later(name, f"{name}.out")
        for n, (key, output) in enumerate(declared.items()):
            value, source = self._output(output, "path", values) or "", output.part("valueFrom")
            if "path" in source:
                default = values.text(source["default"]) if "default" in source else None
                task.outputs.append(Output(value, _file_name(name, key, n, "parameter"), default))
                value = later(name, task.outputs[-1].file)
            outputs[f"parameters.{key}"] = value
        return Result(frozenset([name]), {} if task.may_fail else outputs)

    def _files(
        self, task: str, template: Section, scope: dict[str, str], values: Values
    ) -> tuple[list[Input], dict[str, str], dict[str, str]]:
        """A task's inputs and archives, and the outputs by which others refer to those. Their paths join the scope."""
        inputs: list[Input] = []
        archives, outputs = {}, {}
        for name, artifact in self._artifacts(template.part("inputs")).items():
            scope[f"inputs.artifacts.{name}.path"] = path = artifacts.path_of(artifact, values) or ""
            if path and (given := scope.get(f"inputs.artifacts.{name}")) is not None:
                inputs.append(artifacts.placed(artifact, path, given, inputs, values))
        for n, (name, artifact) in enumerate(self._artifacts(template.part("outputs")).items()):
            if "from" in artifact:
                self.report.complain(artifact["from"], 'in this kind of template, give "path" and no "from"')
            file = _file_name(task, name, n, "tar")
            scope[f"outputs.artifacts.{name}.path"] = archives[file] = artifacts.path_of(artifact, values) or ""
            outputs[f"artifacts.{name}"] = later(task, file)
        return inputs, archives, outputs

    def _retries(self, task: Task, strategy: Section, values: Values) -> None:
        limit = values.whole(strategy, "limit")
        task.retries = ENDLESS if limit is None else limit
        if backoff := strategy.get("backoff"):
            self.report.required(backoff, "duration")
            seconds, cap = values.seconds(backoff, "duration") or 0, values.seconds(backoff, "cap") or LARGEST
            task.backoff = Backoff(min(seconds, cap, LARGEST), values.whole(backoff, "factor") or 1, min(cap, LARGEST))

    def _steps(
        self, groups: list[list[Section]], scope: dict[str, str], results: dict[str, Result], call: Call
    ) -> frozenset[str]:
        self._by_name([step for group in groups for step in group])
        lookup = _seeing(scope, "steps", results, results.__contains__)
        for group in groups:
            done = {step["name"]: self._step(step, lookup, call) for step in group if "name" in step}
            results |= done
            call = replace(call, after=self._joined(list(done.values()), call))
        return call.after

    def _dag(self, dag: Section, scope: dict[str, str], results: dict[str, Result], call: Call) -> frozenset[str]:
        tasks = self._by_name(dag.get("tasks", []))
        if id(dag) not in self._orders:
            self._orders[id(dag)] = Order(tasks, self.report)
        order = self._orders[id(dag)]
        sequence = order.sequence
        if target := dag.get("target"):
            sequence = order.towards((self._values(scope.get).fixed(target) or "").split(), target)
        self.budget.spend(10 * sum(map(len, order.parents.values())) + len(order.needing_success), dag)
        for name in sequence:
            after = self._joined([results[parent] for parent in order.parents[name]], call)
            lookup = _seeing(scope, "tasks", results, partial(order.precedes, name=name))
            results[name] = self._step(tasks[name], lookup, replace(call, after=after))
        for text, name in order.needing_success:
            if name in results and results[name].skipped:
                self.report.complain(text, f'"{name}" is skipped, so it never succeeds. Write "{name}"')
        awaited = {parent for name in sequence for parent in order.parents[name]}
        return self._joined([result for name, result in results.items() if name not in awaited], call)

    def _joined(self, results: list[Result], call: Call) -> frozenset[str]:
        self.budget.spend(10 + len(results), self.spec)
        if len(results) < 2:
            return results[0].last if results else call.after
        parts = {result.last for result in results}
        self.budget.spend(10 * sum(map(len, parts)), self.spec)
        return frozenset[str]().union(*parts)

    def _step(self, step: Section, lookup: Lookup, call: Call) -> Result:
        failed, problems = step.part("continueOn").get("failed", ""), self.report.complaints
        call = replace(call, path=(*call.path, step["name"]), may_fail=failed if failed.lower() == "true" else None)
        if (items := turns(step, self._values(lookup))) is None:
            return self._turn(step, lookup, {}, call)
        results = [
            self._turn(step, lookup, item, replace(call, path=(*call.path, str(n)))) for n, item in enumerate(items)
        ]
        return Result(self._joined(results, call), skipped=not items and problems == self.report.complaints)

    def _turn(self, step: Section, lookup: Lookup, item: dict[str, str], call: Call) -> Result:
        self.budget.spend(CALL_COST, step)
        values = self._values(lambda name: item.get(name, lookup(name)))
        if "when" in step and not holds(step["when"], values):
            return Result(call.after, skipped=True)
        arguments = self._passed(step, values, lookup) | {
            name: self._parameter(parameter, None, values, "Give it one")
            for name, parameter in self._parameters(step.part("arguments")).items()
        }
        if ("template" in step) == ("inline" in step):
            self.report.lacks(step, 'give either "template" or "inline"')
            return Result(call.after, broken=True)
        template = step["inline"] if "inline" in step else self._template(step["template"], values)
        return Result(call.after, broken=True) if template is None else self._call(template, arguments, call)


def _seeing(scope: dict[str, str], prefix: str, results: dict[str, Result], visible: Callable[[str], bool]) -> Lookup:
    """Finds a template's inputs, and the outputs of those of its steps that are sure to be done."""

    def lookup(name: str) -> str | None:
        found = re.fullmatch(rf"{prefix}\.([^.]+)\.outputs\.(.+)", name)
        if not found or not visible(found[1]):
            return scope.get(name)
        return results[found[1]].outputs.get(found[2], "1" if results[found[1]].broken else None)

    return lookup


def _file_name(task: str, output: str, n: int, suffix: str) -> str:
    return f"{task}.{output if len(output) < 50 else f'+{n}'}.{suffix}"


def _node_name(path: tuple[str, ...]) -> str:
    """No step's name holds an underscore, so no two paths give the same."""
    name = "_".join(path)
    if len(name) > 150:
        return f"{name[:130]}__{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return f"{name}_" if name.upper() in ("PARENT", "CHILD", "ALL_NODES") else name

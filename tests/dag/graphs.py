"""Writing workflows, and looking at their graphs."""

import getpass

from overlay.dag.read import read_workflow

ME = getpass.getuser()
SUB = "executable = /bin/sleep\narguments = 1\nqueue\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())


def read(folder, dag, files=None, arguments="-Dag a.dag", **job):
    write(folder, {"a.dag": dag, "x.sub": SUB} | (files or {}))
    return read_workflow(iwd=str(folder), arguments=arguments, **{"owner": ME} | job)


def named(graph):
    return {node.name: node for node in graph if node.name}


def parents(graph):
    """Each node's, seen through the joins."""
    found = []
    for place, node in enumerate(graph):
        assert all(parent < place for parent in node.parents)
        assert node.name or (node.done and not node.submission)
        found.append({name for p in node.parents for name in ([graph[p].name] if graph[p].name else found[p])})
    return {node.name: names for node, names in zip(graph, found, strict=True) if node.name}

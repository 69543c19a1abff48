"""Overlay's configuration as the manual shows it: whole, or in part."""

import re
from typing import get_args, get_origin

import yaml
from msgspec import Struct
from msgspec.structs import fields

from overlay.config.schema import WrittenConfig, WrittenShape, WrittenSite
from overlay.setup import load_setup
from overlay.sites.backend import DroneSpec
from tests.config.files import save

PLACES = {WrittenConfig: (), WrittenSite: ("sites", "hpc"), WrittenShape: ("sites", "hpc", "shapes", "node")}
FILE = re.compile(r".*\.(yaml|yml|token|db|py|md|sh|csv|json|sub|log)")
TOP = "{name: physics, pool: {collector: cm.example.org}}"
SITE = "{backend: slurm}"
SHAPES = "{shapes: {node: {cores: 8, memory: 32GiB, walltime: 12h, price: 0.01, watts: {idle: 5, busy: 10}}}}"
SHAPE = "{cores: 8, memory: 32GiB, walltime: 12h}"


def sections_in(kind):
    """Those that a key of this type can hold."""
    if isinstance(kind, type) and issubclass(kind, Struct):
        return [kind]
    return [section for argument in get_args(kind) for section in sections_in(argument)]


def keys_of(section):
    return {field.encode_name: field.type for field in fields(section)}


def all_sections(section=WrittenConfig):
    inner = (inner for kind in keys_of(section).values() for inner in sections_in(kind))
    return {section}.union(*map(all_sections, inner))


def is_key(names, section):
    if (kind := keys_of(section).get(names[0])) is None:
        return False
    return not names[1:] or get_origin(kind) is dict or any(is_key(names[1:], inner) for inner in sections_in(kind))


def completed(text):
    """With the keys that a part leaves out. Nodes keep each value as it was written."""
    node = yaml.compose(text.replace("sha256: ...", f"sha256: {'ab' * 32}"))
    for section, outer in PLACES.items():
        if _entries(node).keys() <= keys_of(section).keys():
            for key in reversed(outer):
                node = yaml.MappingNode(node.tag, [(yaml.compose(key), node)])
            break
    _fill(_fill(node, TOP), "{sites: {hpc: {}}}")
    for site in _entries(_entries(node)["sites"]).values():
        for shape in _entries(_entries(_fill(_fill(site, SITE), SHAPES))["shapes"]).values():
            _fill(shape, SHAPE)
    return yaml.serialize(node)


def _entries(node):
    assert isinstance(node, yaml.MappingNode), "it is no mapping"
    return {key.value: value for key, value in node.value}


def _fill(node, usual):
    given = _entries(node)
    node.value += [(key, value) for key, value in yaml.compose(usual).value if key.value not in given]
    return node


def check_configuration(text, folder):
    """The files that it names need not exist."""
    load_setup(save(folder, completed(text)), credentials=False)


def check_span(text, folder):
    """Like `drone.boot`, or `web: {listen: 8642}`."""
    starts = [section for section in (WrittenConfig, WrittenSite) if re.split("[.:]", text)[0] in keys_of(section)]
    if starts and re.fullmatch(r"\w+(\.[a-z_]+)+", text) and not FILE.fullmatch(text):
        names = text.split(".")  # in backends.md, `drone` is also what a back end is given
        assert any(is_key(names, section) for section in starts) or is_key(names[1:], DroneSpec), "no such key"
    elif starts and re.fullmatch(r"\w+: \{.*\}", text):
        check_configuration(text, folder)

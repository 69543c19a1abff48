"""The routes about sick nodes."""

from operator import attrgetter
from typing import Annotated

from msgspec import Meta

from overlay.config.reader import suggest
from overlay.model.sickness import SickNode, node_key
from overlay.web.fleet import Done, Named, settle
from overlay.web.paging import Page, Paged, page
from overlay.web.route import Call, Refusal, Role, Routes

routes = Routes()


class NamedNode(Named):
    node: Annotated[str, Meta(min_length=1, max_length=253)]


@routes.add("GET", "/api/v1/sick-nodes", Role.ADMIN)
async def list_sick_nodes(call: Call, asked: Paged) -> Page[SickNode]:
    """The nodes that have been found sick, by SITE/NODE. One whose `until` has passed is back in service."""
    record = call.active.fleet.notes.sick_nodes
    return page((record[key] for key in sorted(record) if key > asked.after), asked.limit, attrgetter("key"))


@routes.add("POST", "/api/v1/sites/{name}/nodes/{node}/clear", Role.ADMIN)
async def clear_node(call: Call, asked: NamedNode) -> Done:
    """Put a sick node back into service, and forget that it was sick."""
    active, key = call.active, node_key(asked.name, asked.node)
    if active.fleet.notes.sick_nodes.pop(key, None) is None:
        known = active.fleet.notes.sick_nodes
        raise Refusal(404, f'Node "{key}" has not been found sick. {suggest(key, known) if known else "None has"}')
    await settle(call, "cleared", f"node {key}")
    return Done(True, f"Cleared node {key}. New drones may run on it; those that were drained still leave.")

// Jobs, and why they wait: a user's own, and for an admin everyone's.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { NONE, counted, memory, moment, money, number, size, span } from "./format.js";
import { badge, card, choices, empty, facts, filter, heading, link, message, notice, pager, table } from "./parts.js";

const PAGE = 50;
const STATES = { queue: "In the queue", waiting: "Waiting", running: "Running", ended: "Ended" };
// A column that no job of the page has a value for is left out.
const FIGURES = {
  Size: (job) => size(job.need),
  Waited: (job) => !job.started_at && span(timeOf(job)),
  "Ran for": (job) => job.started_at && span(timeOf(job)),
  Predicted: ({ prediction }) => prediction && span(prediction.expected_s),
  Cost: ({ footprint }) => footprint && money(footprint.money),
  "CO₂e": ({ footprint }) => footprint && carbon(footprint),
};
const earlier = new Map(); // by the address of a page, that of the one before

export const jobs = {
  title: "Jobs",

  load: ({ query }) => ask(["jobs"], { state: query.state, owner: query.owner, after: query.after, limit: PAGE }),

  draw({ items, next }, { query, typed }, me) {
    const isAdmin = me.role === "admin";
    const to = (changes) => link(["jobs"], { ...typed, after: null, ...changes });
    const here = link(["jobs"], query);
    const following = next && link(["jobs"], { ...query, after: next });
    if (following) earlier.set(following, here);
    const figures = Object.entries(FIGURES).filter(([, of]) => items.some(of));
    const columns = ["Job", "State", "Why", ...figures.map(([name]) => name)];
    const nothing = query.state === "ended"
      ? empty("No job has ended yet", "Each run appears here soon after its end, with its cost and footprint.")
      : empty(`No job is ${query.state ?? "in the queue"}`, message("Jobs appear here soon after `condor_submit`. For held jobs, see `condor_q -hold`."));
    return [
      heading(isAdmin ? "Jobs" : "My jobs"),
      h(
        "div.bar",
        choices("Which jobs", STATES, typed.state ?? "queue", (state) => to({ state: state !== "queue" && state })),
        isAdmin && filter("Owner", typed.owner, (owner) => to({ owner })),
        lookUp(),
      ),
      h(
        "div.card",
        (items.length > 0 || query.after) && pager(`${counted(items.length, query.state === "ended" ? "run" : "job")}${next ? ", and more" : ""}`, query.after && (earlier.get(here) ?? to({})), following),
        items.length ? table(columns, items.map((job) => row(job, isAdmin, figures))) : nothing,
      ),
    ];
  },
};

export const job = {
  title: "Job",

  async load({ item }) {
    const job = await ask(["jobs", item.split("#").slice(0, 2).join("#")]);
    const offers = job.state === "waiting" && !job.sites.length ? (await ask(["sites"], { limit: 1000 })).items : [];
    return { job, shapes: offers.flatMap(({ shapes }) => shapes) };
  },

  draw({ job, shapes }, _route, me) {
    const { footprint, prediction } = job;
    const tooMuch = excesses(job.need, shapes);
    const drone = me.role === "admin" && job.drone ? h("a", { href: link(["drones", job.drone]) }, job.drone) : job.drone;
    return [
      h("a", { href: link(["jobs"]) }, me.role === "admin" ? "← Jobs" : "← My jobs"),
      heading(`Job ${shortId(job)}`, badge(stateOf(job))),
      notice(
        "info",
        job.state === "waiting" && h("b", "Why it waits"),
        tooMuch.length ? tooMuch.map((text) => h("p", text)) : [h("p", message(job.reason)), job.detail && h("small", message(job.detail))],
        job.state === "waiting" && h("small", message(`\`overlay explain ${shortId(job)}\` says what stands in its way at each site.`)),
      ),
      card(
        { title: "Details" },
        facts([
          ["Name", job.name],
          ["Owner", job.owner],
          ["Schedd", job.id.split("#")[0]],
          ["Asks for", size(job.need)],
          ["Such jobs wait since", job.waiting_since && moment(job.waiting_since)],
          ["Put off until", job.not_before && moment(job.not_before)],
          ["Site", job.site],
          ["Drone", drone],
          ["Started", job.started_at && moment(job.started_at)],
          ["Ran for", job.started_at && span(timeOf(job))],
          ["Predicted run time", prediction && `${span(prediction.expected_s)}, likely under ${span(prediction.bound_s)}`],
        ], "roomy"),
        facts([["May run at", job.sites.join(", ")]], "long"),
      ),
      footprint &&
        card(
          { title: job.ended_at ? "Footprint" : "Footprint so far" },
          facts([
            ["Core-hours", number(footprint.core_hours)],
            ["Cost", money(footprint.money)],
            ["Energy", footprint.kwh != null && `${number(footprint.kwh)} kWh`],
            ["CO₂e", carbon(footprint)],
          ], "roomy"),
        ),
    ];
  },
};

const shortId = (job) => job.id.split("#").at(-1);
const timeOf = (job) => (job.ended_at ?? Date.now() / 1000) - (job.started_at ?? job.waiting_since);
const carbon = ({ co2e_kg: kg }) => kg != null && (kg > 0 && kg < 1e-5 ? "< 0.01 g" : kg < 1 ? `${number(1000 * kg)} g` : `${number(kg)} kg`);

/** What it asks for that even the largest shape lacks. */
function excesses(need, shapes) {
  const amounts = { cores: (count) => counted(count, "core"), memory_mb: memory, gpus: (count) => counted(count, "GPU") };
  return Object.entries(amounts).flatMap(([key, write]) => {
    const most = Math.max(...shapes.map(({ size }) => size[key] ?? 0));
    if (!shapes.length || !(need[key] > most)) return [];
    return `It asks for ${write(need[key])}, and no shape has ${most ? `more than ${write(most)}` : "any"}.`;
  });
}

function stateOf({ state, not_before, exit_code, exit_signal }) {
  if (state === "ended") return exit_code || exit_signal ? "failed" : exit_code === 0 ? "succeeded" : state;
  return not_before > Date.now() / 1000 ? "deferred" : state;
}

function lookUp() {
  function onsubmit(event) {
    event.preventDefault();
    const id = event.currentTarget.elements.job.value.trim();
    location.assign(link(["jobs", /(^|#)\d+$/.test(id) && !/\.\d+#\d+$/.test(id) ? `${id}.0` : id]));
  }
  const rule = { pattern: String.raw`\s*([^#]+#)?\d{1,9}(\.\d{1,9}(#\d+)?)?\s*`, title: "A job's id, such as 12.3" };
  return h(
    "form.bar.end",
    { onsubmit },
    h("input", { name: "job", required: true, placeholder: "Job id, such as 12.3", "aria-label": "Job id", ...rule }),
    h("button.primary", "Why is it waiting?"),
  );
}

function row(job, withOwner, figures) {
  const value = (label, text) => h(`td.snug.${text ? "" : "none"}`, { "data-label": label }, text || NONE);
  return h(
    "tr",
    { "data-key": `${job.id} ${job.started_at}` },
    h("th", { scope: "row" }, h("a", { href: link(["jobs", job.id]) }, shortId(job)), h("small.clamp", [withOwner && job.owner, job.name].filter(Boolean).join(", "))),
    h("td.state", badge(stateOf(job))),
    h("td.text", h("span.clamp", { title: job.reason }, message(job.reason))),
    figures.map(([name, of]) => value(name, of(job))),
  );
}

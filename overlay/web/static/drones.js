// Drones, each as a timeline: time runs to the right, and a job is as tall as its cores.

import { actions } from "./actions.js";
import { ask } from "./api.js";
import { canvas, legend, timeAxis } from "./charts.js";
import { h } from "./dom.js";
import { NONE, counted, day, moment, money, number, percent, second, size, span } from "./format.js";
import { badge, card, cell, choices, empty, facts, filter, heading, link, message, pager, table } from "./parts.js";

const PAGE = 25;
const LATEST_JOBS = 15;
const SHOWS = { all: "All", running: "Running", pending: "Pending", ended: "Ended", failed: "Failed" };
const FORGOTTEN = "Its oldest jobs are no longer on record. They still count in its utilisation.";
const KEYS = [
  { name: "Pending or booting", colour: "coming" },
  { name: "Gap", colour: "idle" },
  { name: "Job done", colour: "succeeded" },
  { name: "Running", colour: "running" },
  { name: "Failed", colour: "failed" },
  { name: "Interrupted", colour: "interrupted" },
];

const pageOf = (query) => Math.min(400_000, Math.max(1, parseInt(query.page) || 1));

export const drones = {
  title: "Drones",

  load: ({ query }) => ask(["timelines"], { show: query.show, site: query.site, search: query.search, offset: (pageOf(query) - 1) * PAGE, limit: PAGE }),

  draw({ at, total, items }, { query, typed }, _me, glance) {
    const to = (changes) => link(["drones"], { ...typed, page: null, ...changes });
    const page = pageOf(query);
    const first = (page - 1) * PAGE + 1;
    const option = (value, name) => h("option", { value, selected: value === (typed.site ?? "") }, name);
    const nothing = query.search || query.site || SHOWS[query.show] || page > 1
      ? empty("No drone matches", h("a", { href: link(["drones"]) }, "Show all drones"))
      : empty("No drones yet", "Each drone appears here from its launch, with the jobs that it runs.");
    return [
      heading("Drones"),
      h(
        "div.bar",
        filter("Name, state or message", typed.search, (search) => to({ search })),
        h(
          "select",
          { "aria-label": "Site", onchange: ({ target }) => location.assign(to({ site: target.value })) },
          option("", "All sites"),
          glance.sites.map(({ name }) => option(name, name)),
        ),
        choices("Which drones", SHOWS, typed.show ?? "all", (show) => to({ show: show !== "all" && show })),
      ),
      h(
        "div.card",
        items.length
          ? [
              pager(
                total > PAGE ? `${number(first)} to ${number(first + items.length - 1)} of ${counted(total, "drone")}, the newest first` : counted(total, "drone"),
                page > 1 && to({ page: page - 1 }),
                page * PAGE < total && to({ page: page + 1 }),
              ),
              legend(KEYS),
              list(items, at),
            ]
          : nothing,
      ),
    ];
  },
};

export const drone = {
  title: "Drone",

  load: ({ item }) => ask(["timelines", item]),

  draw({ at, timeline, events, log }) {
    const { drone, jobs, job_count, utilisation } = timeline;
    const [from, to] = extent([timeline], at);
    const held_s = drone.started_at && (drone.ended_at ?? at) - drone.started_at;
    const verbs = drone.state === "ended" || drone.retiring ? [] : [drone.paused ? "resume" : "pause", "drain"];
    const latest = jobs.slice(-LATEST_JOBS).reverse();
    return [
      h("a", { href: link(["drones"]) }, "← Drones"),
      heading(drone.name, badge(stateOf(drone)), actions(["drones", drone.name], verbs)),
      h(
        "div.card",
        facts([
          ["Shape", `${drone.site}/${drone.shape}`],
          ["Size", size(drone.size)],
          ["Id at its site", drone.remote_id],
          ["Held for", held_s && `${span(held_s)} of ${span(drone.walltime_s)}`],
          ["Utilisation", utilisation != null && percent(utilisation)],
          ["Cost", held_s && drone.price && money((drone.price * drone.held_cores * held_s) / 3600)],
          ["Measured energy", drone.joules && `${number(drone.joules / 3.6e6)} kWh`],
        ]),
        facts([["Why it was launched", drone.reason], ["Why it was told to go", drone.retiring], ["Its site says", drone.detail]], "long"),
      ),
      card({ title: "Jobs and gaps", note: timeline.partial && FORGOTTEN }, h("div", picture(timeline, from, to, at, "tall"), timeAxis(from, to)), legend(KEYS)),
      h(
        "div.columns.halves",
        card(
          { title: "Jobs", note: job_count > LATEST_JOBS && `The latest ${LATEST_JOBS} of ${number(job_count)}` },
          latest.length ? table(["Job", "Result", "Cores", "Ran for"], latest.map((job) => jobRow(job, at))) : empty("No job is on record"),
        ),
        h(
          "div.stack",
          card({ title: "Story" }, h("ol.story", events.map(([at, text]) => h("li", h("small", `${day(at)}, ${second(at)}`), h("span", message(text)))))),
          log && card({ title: "The end of its log" }, h("pre", { tabindex: 0 }, log)),
        ),
      ),
    ];
  },
};

const stateOf = (drone) => drone.outcome ?? (drone.paused && !drone.retiring ? "paused" : drone.state);
const shortId = (job) => job.split("#")[1] ?? job;

function extent(timelines, now) {
  const from = Math.min(...timelines.map(({ drone }) => drone.requested_at));
  return [from, Math.max(from + 10, ...timelines.map(({ drone }) => drone.ended_at ?? now))];
}

function list(timelines, now) {
  const [from, to] = extent(timelines, now);
  const rows = timelines.map((timeline) => {
    const { drone, job_count, utilisation } = timeline;
    const ended = ["failed", "refused", "lost"].includes(drone.outcome) && drone.detail;
    return h(
      "tr",
      { "data-key": drone.name },
      h("th", { scope: "row" }, h("a", { href: link(["drones", drone.name]) }, drone.name), h("small.clamp", ended || `${counted(drone.held_cores, "core")}, ${moment(drone.requested_at)}`)),
      h("td.state", badge(stateOf(drone))),
      cell("Jobs", !timeline.partial ? number(job_count) : job_count ? `over ${number(job_count)}` : NONE),
      cell("Busy", utilisation == null ? NONE : percent(utilisation)),
      h("td.lanes", picture(timeline, from, to, now)),
    );
  });
  return table(["Drone", "State", "Jobs", "Busy", h("th.lanes", h("span.unseen", "Timeline"), timeAxis(from, to))], rows);
}

function jobRow({ job, name, owner, cores, started_at, ended_at, result }, now) {
  return h(
    "tr",
    h("th", { scope: "row" }, h("a", { href: link(["jobs", job]) }, shortId(job)), h("small", [name, owner].filter(Boolean).join(", "))),
    h("td.state", badge(result)),
    cell("Cores", number(cores)),
    cell("Ran for", span((ended_at ?? now) - started_at)),
  );
}

function picture({ drone, jobs, job_count, busy, utilisation, partial }, from, to, now, kind = "") {
  const x = (at) => 1000 * Math.min(1, Math.max(0, (at - from) / (to - from)));
  const box = (colour, start, end, y, height, title) =>
    h(`rect.${colour}`, { x: x(start).toFixed(2), width: Math.max(1.5, x(end) - x(start)).toFixed(2), y, height }, h("title", title));
  const end = drone.ended_at ?? now;
  const [started, joined] = [drone.started_at ?? end, drone.joined_at ?? end];
  const shapes = [box("coming", drone.requested_at, started, 440, 120, `Pending for ${span(started - drone.requested_at)}`)];
  if (drone.started_at) shapes.push(box("coming", started, joined, 0, 1000, `Booting for ${span(joined - started)}`));
  if (drone.joined_at) shapes.push(box(partial ? "forgotten" : "idle", joined, end, 0, 1000, partial ? FORGOTTEN : "A gap: these cores ran no job"));
  if (busy.length) {
    const edge = (n) => x(started + (n * (end - started)) / busy.length).toFixed(1);
    const steps = busy.map((cores, n) => `V${(1000 - 1000 * Math.min(1, cores / drone.held_cores)).toFixed()}H${edge(n + 1)}`);
    shapes.push(h("path.busy", { d: `M${edge(0)},1000${steps.join("")}V1000Z` }, h("title", counted(job_count, "job"))));
  } else {
    const { pieces, lanes } = stacked(jobs, drone.held_cores, end);
    for (const { job, lane, cores } of pieces) {
      const until = job.ended_at ?? end;
      const title = `${[shortId(job.job), job.name, job.owner].filter(Boolean).join(", ")}: ${job.result}, ${span(until - job.started_at)}`;
      shapes.push(box(`job.${job.result}`, job.started_at, until, 1000 - (1000 * (lane + cores)) / lanes, (1000 * cores) / lanes, title));
    }
  }
  const label = `${counted(job_count, "job")}${utilisation == null ? "" : `, with ${percent(utilisation)} of its cores busy`}`;
  return h(`div.timeline.${kind}`, { role: "img", "aria-label": label }, canvas(shapes));
}

/** Gives each job free cores, from the bottom up. A job on cores that lie apart is in pieces. */
function stacked(jobs, cores, end) {
  const freeAt = new Array(cores).fill(0);
  const pieces = [];
  for (const job of jobs) {
    // The pool's clocks count whole seconds, so one job may seem to start before the last has ended.
    const slack = freeAt.filter((at) => at <= job.started_at).length < job.cores ? 2 : 0;
    for (let lane = 0, left = Math.min(job.cores, cores); left > 0; lane++) {
      if (freeAt[lane] > job.started_at + slack) continue;
      freeAt[lane] = job.ended_at ?? end;
      left--;
      const last = pieces.at(-1);
      if (last?.job === job && last.lane + last.cores === lane) last.cores++;
      else pieces.push({ job, lane, cores: 1 });
    }
  }
  return { pieces, lanes: freeAt.length };
}

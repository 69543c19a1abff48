// An admin's first page.

import { ask } from "./api.js";
import { legend, scatter, timeChart } from "./charts.js";
import { h } from "./dom.js";
import { NONE, bytes, counted, moment, money, number, percent, size, span, sum } from "./format.js";
import { badge, card, cell, choices, empty, facts, foremost, link, message, notice, table, tile } from "./parts.js";
import { budgetMeter, carbonCard, coresMeter, intensity, siteActions, siteBadge, siteState } from "./sites.js";

const PERIODS = { "1h": "1 h", "24h": "24 h", "7d": "7 d", "30d": "30 d" };
const SERIES = [
  { key: "busy", name: "Busy", colour: "busy", stacked: true },
  { key: "idle", name: "Idle or booting", colour: "idle", stacked: true },
  { key: "pending", name: "Pending at sites", colour: "coming", stacked: true },
  { key: "waiting", name: "Wanted by waiting jobs", colour: "waiting" },
  { key: "deferred", name: "Put off", colour: "deferred" },
];
const [TROUBLES_IN_SIGHT, SITES_IN_SIGHT, BUDGETS_IN_SIGHT] = [4, 8, 4];

export const overview = {
  title: "Overview",

  async load({ query }) {
    let period = Object.hasOwn(PERIODS, query.period) ? query.period : "24h";
    let [past, carbon] = await Promise.all([ask(["history"], { period }), ask(["carbon"])]);
    // A daemon that has just been set up has too little for a day's chart.
    if (!query.period && past.samples.length < 6) past = await ask(["history"], { period: (period = "1h") });
    if (!query.period && past.samples.length) past.starts_at = Math.max(past.starts_at, Math.min(past.samples[0].at, past.ends_at - 6 * past.step_s));
    return { period, past, carbon };
  },

  draw(data, _route, _me, glance) {
    if (!data) return [health(glance), h("div.card", empty("Waiting for the first cycle", "The daemon has not made a plan yet."))];
    return [
      h("h1.unseen", "Overview"),
      health(glance),
      tiles(glance),
      h("div.columns.wide", supplyCard(data), waitersCard(glance)),
      sitesCard(glance),
      h("div.columns", spendCard(glance), carbonCard(data.carbon), modelCard(glance.accuracy)),
    ];
  },
};

function health({ troubles, planned_at, at }) {
  if (!troubles.length) {
    return planned_at && notice("good", h("p", h("b", "All is well. "), `The last plan was made ${span(at - planned_at)} ago.`));
  }
  const list = (some) =>
    h("ul", some.map(({ site, text }) => h("li", site && [h("a", { href: link(["sites"], { search: site }) }, h("b", site)), ": "], message(text))));
  const more = troubles.slice(TROUBLES_IN_SIGHT);
  return notice(
    troubles[0].severity === "error" ? "bad" : "warn",
    h("b", `${counted(troubles.length, "problem")} ${troubles.length === 1 ? "needs" : "need"} attention`),
    list(troubles.slice(0, TROUBLES_IN_SIGHT)),
    more.length > 0 && h("details", h("summary", `${more.length} more`), list(more)),
  );
}

function tiles({ queue, sites, last_day: day }) {
  const total = (key) => sum(sites, ({ supply }) => supply[key]);
  const [busy, held] = [total("busy"), total("busy") + total("idle")];
  const others = [queue.deferred.jobs && `${number(queue.deferred.jobs)} put off`, queue.unfit.jobs && `${number(queue.unfit.jobs)} fitting no shape`];
  const coming = sum(sites, ({ status }) => status.pending);
  const drones = sum(sites, ({ status }) => status.drones);
  const wanted = queue.waiting.jobs ? `for ${counted(queue.waiting.cores, "core")}` : "the queue is clear";
  const moved = day.bytes_moved ? `, ${bytes(day.bytes_moved)} moved` : "";
  return h(
    "dl.tiles",
    tile("Waiting jobs", number(queue.waiting.jobs), others.some(Boolean) ? `and ${others.filter(Boolean).join(", ")}` : wanted),
    tile("Running jobs", number(queue.running.jobs), day.mean_wait_s == null ? "on drones" : `mean wait ${span(day.mean_wait_s)}`),
    tile("Drones", number(drones), drones ? `${coming ? number(coming) : "none"} of them pending` : `at ${counted(sites.length, "site")}`),
    tile("Utilisation", percent(busy / held), held ? `${number(busy)} of ${counted(held, "core")}` : "no drone is running"),
    tile("Job success, 24 h", percent(day.succeeded / day.runs), day.runs ? `of ${counted(day.runs, "run")}${moved}` : "no job has ended"),
    tile("Cost per hour", money(total("price_per_hour")), "of the drones that run"),
  );
}

function supplyCard({ period, past }) {
  const { starts_at: from, ends_at: to, step_s: step, samples } = past;
  const all = SERIES.map((one) => ({ ...one, values: samples.map((sample) => sample[one.key]) }));
  const series = all.filter(({ key, values }) => key !== "deferred" || values.some(Boolean));
  const chart = all.some(({ values }) => values.some(Boolean)) && [
    timeChart({ label: "Queue and supply", from, to, step, times: samples.map(({ at }) => at), series, unit: "cores" }),
    legend(series),
  ];
  return card(
    { title: "Queue and supply", note: "In cores", beside: choices("Period", PERIODS, period, (period) => link([], { period })) },
    chart || empty("Nothing in this period", message("No job has waited and no drone has run. Drones start when you `condor_submit` jobs.")),
  );
}

function waitersCard({ waiters, at }) {
  const items = waiters.map(({ owner, count, need, since, standing, reason, detail }) =>
    h(
      "li",
      h(
        "div.pair",
        h("span", h("a", { href: link(["jobs"], { state: "waiting", owner }) }, h("b", counted(count, "job"))), owner && ` of ${owner} `, h("small", `· ${size(need)}`)),
        standing === "waiting" ? h("small", span(at - since)) : badge(standing),
      ),
      h("small.clamp", { title: detail || reason }, message(standing === "unfit" ? "no site offers what they ask for" : reason)),
    ),
  );
  return card(
    { title: "Why jobs wait", note: "The largest groups of like jobs", beside: h("a", { href: link(["jobs"]) }, "All jobs") },
    items.length ? h("ul.list", items) : empty("No job is waiting", "Jobs that wait for a drone appear here, with the reason."),
  );
}

function sitesCard({ sites }) {
  const isWell = ({ status, sick_nodes: sick }) => ["ok", "full"].includes(status.state) && !sick.length && siteState(status) !== "troubled";
  const shown = foremost(sites, SITES_IN_SIGHT, (a, b) => isWell(a) - isWell(b) || b.status.cores - a.status.cores);
  const rows = shown.map((site) => {
    const { name, backend, status, supply, sick_nodes: sick } = site;
    return h(
      "tr",
      { "data-key": name },
      h("th", { scope: "row" }, name, " ", h("span.quiet", backend)),
      h("td.state", siteBadge(status), sick.length > 0 && [" ", h("span.badge.warn", counted(sick.length, "sick node"))]),
      h("td.gauge", coresMeter(site)),
      cell("Drones", h("a", { href: link(["drones"], { site: name }), "aria-label": `${counted(status.drones, "drone")} at ${name}` }, number(status.drones))),
      cell("Cost per hour", money(supply.price_per_hour)),
      cell("Carbon", intensity(status) ?? NONE),
      h("td.right", siteActions(site)),
    );
  });
  const columns = ["Site", "Health", "Cores", "Drones", "Cost per hour", "Carbon", h("th", h("span.unseen", "Actions"))];
  const note = shown.length < sites.length && `${shown.length} of ${sites.length}: those in trouble or paused, then the largest`;
  return card({ title: "Sites", note, beside: h("a", { href: link(["sites"]) }, note ? "All sites" : "Details") }, table(columns, rows));
}

function spendCard({ sites, at }) {
  const all = sites.filter(({ status }) => status.budget);
  const used = ({ status: { budget } }) => (budget.amount ? budget.spent / budget.amount : 1);
  const items = foremost(all, BUDGETS_IN_SIGHT, (a, b) => used(b) - used(a)).map(({ name, status }) => h("li", budgetMeter(name, status, at)));
  const keys = legend([{ name: "Spent", colour: "busy" }, { name: "Committed", colour: "idle" }, { name: "Time gone", colour: "mark" }]);
  return card(
    { title: "Spend against budget", note: items.length < all.length ? `The ${items.length} most spent of ${all.length}` : all.length > 0 && "In each site's present period" },
    items.length ? [h("ul.list.grow", items), keys] : empty("No budget is set", message("Give a site a `budget`, and its spending appears here.")),
  );
}

function modelCard(accuracy) {
  const title = "Model accuracy";
  if (!accuracy) return card({ title }, empty("No predictions", "For now, the policy plans by the run times that jobs declare."));
  const { source, trained_at, recent_runs, error_s, baseline_error_s, coverage } = accuracy.report;
  const by = source === "model" ? `Model trained ${moment(trained_at)}` : "By rules, until a model does better";
  if (!recent_runs) return card({ title, note: by }, empty("Nothing to score yet", "Predictions are scored on the jobs that finish from now on."));
  return card(
    { title, note: by },
    facts([["Mean error", span(error_s)], ["Naive guess", span(baseline_error_s)], ["Within bound", percent(coverage)]], "few"),
    scatter(accuracy.pairs_s),
    h("small", `Predicted (up) against true run time, from ${counted(recent_runs, "recent run")}`),
  );
}

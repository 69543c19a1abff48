// The sites: for admins in full, and for users as far as they may see.

import { actions } from "./actions.js";
import { ask } from "./api.js";
import { legend, meter, timeChart } from "./charts.js";
import { h } from "./dom.js";
import { counted, day, moment, money, number, percent, sentence, size, span, watts } from "./format.js";
import { badge, card, empty, facts, filter, foremost, heading, link, message, notice } from "./parts.js";

const COLOURS = 8;
// Before this share of a budget's period has gone, its pace says little.
const PACE_KNOWN = 0.1;

export const sites = {
  title: "Sites",

  async load(_route, me) {
    const [carbon, page] = await Promise.all([ask(["carbon"]), me.role === "admin" ? null : ask(["sites"], { limit: 1000 })]);
    return { carbon, listed: page?.items };
  },

  draw({ carbon, listed }, { typed: { search = "" } }, _me, glance) {
    const all = glance?.sites ?? listed;
    const matches = (name) => name.toLowerCase().includes(search.toLowerCase());
    const cards = all.filter(({ name }) => matches(name)).map((site) => (glance ? siteCard(site, glance.at) : publicCard(site)));
    const outlooks = carbon.sites.filter(({ site }) => matches(site));
    const box = all.length > 1 && filter("Find a site", search, (search) => link(["sites"], { search }));
    return [
      heading("Sites", box),
      cards.length ? h("div.columns", cards) : h("div.card", empty("No site matches", h("a", { href: link(["sites"]) }, "Show all sites"))),
      outlooks.length > 0 && carbonCard({ ...carbon, sites: outlooks }),
    ];
  },
};

export const siteActions = ({ name, status: { hold, state } }) =>
  state !== "removed" && actions(["sites", name], [hold ? "resume" : "pause", ...(hold?.drain ? [] : ["drain"])]);

/** A site that nobody has paused is paused by its own failures. */
export const siteState = ({ state, hold, warnings }) =>
  state === "ok" && warnings.length ? "troubled" : state === "paused" && !hold ? "resting" : state;
export const siteBadge = (status) => badge(siteState(status));

export function intensity({ signals }) {
  const reading = signals.carbon;
  if (!reading || reading.state === "unknown") return null;
  return `${number(reading.value)} g/kWh${reading.state === "dead" ? " (old)" : ""}`;
}

export function coresMeter({ supply: { busy, idle, pending }, status: { limits } }) {
  const label = `${number(busy)} cores busy, ${number(idle)} idle, ${number(pending)} pending`;
  const limit = limits.cores == null ? "no limit" : `limit ${number(limits.cores)}`;
  return [
    h("div.pair", h("span", busy + idle ? `${number(busy)} of ${counted(busy + idle, "core")} busy` : "No cores held"), h("small", limit)),
    meter(label, Math.max(limits.cores ?? 0, busy + idle + pending), [["busy", busy], ["idle", idle], ["coming", pending]]),
  ];
}

export function budgetMeter(title, { budget, committed }, now) {
  const { amount, spent, starts_at, ends_at, unit } = budget;
  const write = unit === "money" ? money : number;
  const gone = (now - starts_at) / (ends_at - starts_at);
  const runsOutAt = starts_at + ((now - starts_at) * amount) / spent;
  const outlook =
    gone < 0 ? `Begins ${day(starts_at)}`
    : gone >= 1 ? `Ended ${day(ends_at)}`
    : spent >= amount ? `Spent, until ${day(ends_at)}`
    : gone >= PACE_KNOWN && runsOutAt < ends_at ? `At this pace it runs out on ${day(runsOutAt)}`
    : `${percent(spent / amount)} spent, until ${day(ends_at)}`;
  const label = `${write(spent)} spent and ${write(committed)} committed, of ${write(amount)}`;
  return [
    h("div.pair", h("h3", title), h("span", write(spent), h("small", ` of ${write(amount)}${unit === "money" ? "" : " core-hours"}`))),
    meter(label, amount, [[spent > 0.9 * amount ? "waiting" : "busy", spent], ["idle", committed]], gone),
    h("small", outlook),
  ];
}

export function carbonCard({ starts_at: from, step_s: step, sites }) {
  const title = "Carbon now and forecast";
  if (!sites.length) return card({ title }, empty("No carbon signal", message("A site that has `carbon` in its configuration appears here.")));
  const times = sites[0].grams.map((_, n) => from + n * step);
  // Sites on one grid would hide each other's line.
  const grids = [...Map.groupBy(sites, ({ grams }) => `${grams}`).values()];
  const series = foremost(grids, COLOURS, ([a], [b]) => a.grams[0] - b.grams[0]).map((alike, n) => ({
    name: alike.length > 2 ? `${alike[0].site} and ${alike.length - 1} more` : alike.map(({ site }) => site).join(", "),
    values: alike[0].grams,
    colour: `c${n}`,
  }));
  const which = series.length < grids.length ? `, on the ${series.length} cleanest of ${grids.length} grids` : "";
  return card(
    { title, note: `Grams of CO₂e per kWh, for the next 48 hours${which}` },
    timeChart({ label: title, from, to: times.at(-1) + step, step, times, series, unit: "g/kWh" }),
    legend(series.map(({ name, values, colour }) => ({ colour, name: [`${name} `, h("b", number(values[0]))] }))),
  );
}

function siteCard(site, now) {
  const { name, backend, status, supply, sick_nodes: sick } = site;
  const { hold, limits, signals, warnings, state } = status;
  const counts = Object.entries(supply.drones).filter(([, count]) => count);
  const drones = counts.length ? counts.map(([state, count]) => h("div", `${number(count)} ${state}`)) : "None";
  const cap = signals.power ? ` of ${watts(signals.power.value)}` : "";
  return card(
    { title: name, state: siteBadge(status), note: backend, beside: siteActions(site) },
    hold && notice("info", h("p", `${hold.drain ? "Drained" : "Paused"} by ${hold.by} on ${moment(hold.at)}`, hold.reason && `: ${hold.reason}`)),
    warnings.length > 0 && notice({ unreachable: "bad", full: "info" }[state] ?? "warn", h("ul", warnings.map((text) => h("li", message(text))))),
    sick.length > 0 && notice("warn", h("b", counted(sick.length, "sick node")), h("ul", sick.map(sickNode))),
    downtimes(status),
    h("div.measure", coresMeter(site)),
    status.budget && h("div.measure", budgetMeter("Budget", status, now)),
    facts([
      ["Drones", h("a", { href: link(["drones"], { site: name }) }, drones)],
      ["Most drones", limits.drones != null && number(limits.drones)],
      ["Cost per hour", money(supply.price_per_hour)],
      ["Carbon", intensity(status)],
      ["Electricity", signals.electricity && signals.electricity.state !== "unknown" && `${number(signals.electricity.value)} per kWh`],
      ["Power, at most", (status.most_draw_w || cap) && watts(status.most_draw_w) + cap],
    ]),
  );
}

function publicCard(site) {
  const { name, state, note, shapes, carbon } = site;
  const offer = ({ name, size: node, longest_job_s, price, paused }) =>
    h(
      "li",
      h("div.pair", h("span", h("b", name), ` ${size(node)}`), paused && badge("paused")),
      h("small", `Jobs of up to ${span(longest_job_s)}`, price ? `, at ${number(price)} per core-hour` : ""),
    );
  return card(
    { title: name, note: carbon != null && `${number(carbon)} g of CO₂e per kWh`, state: badge(state) },
    note && notice("info", h("p", sentence(note))),
    downtimes(site),
    h("ul.list", shapes.map(offer)),
  );
}

const sickNode = ({ site, node, symptom, cause, until }) =>
  h(
    "li",
    { "data-key": node },
    h("p", h("b", node), ` ${symptom}: ${cause}. It is tried again on ${moment(until)}.`),
    actions(["sites", site, "nodes", node], ["clear"]),
  );

function downtimes({ downtimes }) {
  const texts = Object.entries(downtimes).map(
    ([shape, [{ starts_at, ends_at, reason }]]) => `${shape}: down from ${moment(starts_at)} to ${moment(ends_at)}${reason && ` (${reason})`}`,
  );
  return texts.length > 0 && notice("info", h("ul", texts.map((text) => h("li", text))));
}

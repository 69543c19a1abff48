// The small pieces that every view is made of.

import { h } from "./dom.js";
import { sentence } from "./format.js";

const ICONS = {
  good: "M14.5 8a6.5 6.5 0 1 1-13 0a6.5 6.5 0 0 1 13 0M5.3 8.2l1.9 1.9l3.5-3.9",
  warn: "M8 1.8l6.7 11.9H1.3zM8 6.4v3.2M8 11.6v.1",
  bad: "M14.5 8a6.5 6.5 0 1 1-13 0a6.5 6.5 0 0 1 13 0M8 4.6v4M8 11.1v.1",
  info: "M14.5 8a6.5 6.5 0 1 1-13 0a6.5 6.5 0 0 1 13 0M8 7.4v4M8 4.8v.1",
  theme: "M13.8 9.6A6.1 6.1 0 1 1 6.4 2.2a5 5 0 0 0 7.4 7.4",
};
const TONES = {
  good: ["ok", "serving", "succeeded", "running"],
  info: ["full", "booting", "pending", "submitted", "planned", "deferred", "waiting"],
  warn: ["paused", "draining", "down", "preempted", "interrupted", "unfit", "troubled", "resting"],
  bad: ["unreachable", "failed", "refused", "lost"],
};
const WORDS = { ok: "Healthy", unfit: "Fits no shape", deferred: "Put off", walltime: "Out of time", troubled: "Has warnings", resting: "Backing off" };

export const icon = (name) => h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
export const badge = (state) =>
  h(`span.badge.${Object.keys(TONES).find((tone) => TONES[tone].includes(state)) ?? "plain"}`, WORDS[state] ?? sentence(state));
export const notice = (tone, ...content) => h(`div.notice.${tone}`, icon(tone), h("div", content));
export const empty = (title, ...text) => h("div.empty", h("h3", title), h("p", text));
export const heading = (title, ...beside) => h("div.bar", h("h1.grow", title), beside);
export const tile = (name, value, note) => h("div", h("dt", name), h("dd", h("b", value), h("small", note)));
export const facts = (pairs, kind = "") =>
  h(`dl.facts.${kind}`, pairs.filter((pair) => pair && pair[1]).map(([name, value]) => h("div", h("dt", name), h("dd", value))));
export const cell = (label, ...content) => h("td", { "data-label": label }, content);

export const card = ({ title, state, note, beside }, ...content) =>
  h("section.card", { "aria-label": title }, h("header.bar", h("div.grow", h("h2", title, state), note && h("small", note)), beside), content);

export const table = (columns, rows) =>
  h("table", h("thead", h("tr", columns.map((column) => (column.nodeName ? column : h("th", column))))), h("tbody", rows));

/** All of them as they come, if they are few enough, and else the first by `order`. */
export const foremost = (items, most, order) => (items.length > most ? items.toSorted(order).slice(0, most) : items);

/** A message of the daemon's, in which commands stand between backquotes. */
export const message = (text) => text.split(/`([^`]+)`/).map((part, n) => (n % 2 ? h("code", part) : part));

/** The address of a view. Parameters without a value are left out. */
export function link(path, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${query && "?"}${query}`;
}

export const choices = (label, names, chosen, linkTo) =>
  h(
    "div.switch",
    { role: "group", "aria-label": label },
    Object.entries(names).map(([key, name]) => h("a", { href: linkTo(key), "aria-current": key === chosen && "true" }, name)),
  );

let typing;

/** A box whose text goes into the address, once the typing pauses. */
export const filter = (label, value, linkTo) =>
  h("input", {
    type: "search",
    value,
    maxlength: 200,
    placeholder: label,
    "aria-label": label,
    oninput({ target }) {
      clearTimeout(typing);
      typing = setTimeout(() => target.isConnected && location.replace(linkTo(target.value.replace(/\s+/g, " ").trim())), 250);
    },
  });

/** The buttons stay focusable at the ends, so that the keyboard does not lose its place. */
export function pager(text, previous, next) {
  const button = (name, target) =>
    h("button.small", { "aria-disabled": !target && "true", onclick: () => target && location.assign(target) }, name);
  return h("div.bar", h("small.grow", { "aria-live": "polite" }, text), (previous || next) && [button("Previous", previous), button("Next", next)]);
}

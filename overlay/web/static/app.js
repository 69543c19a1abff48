// The frame: signing in, choosing a view by the address, and keeping it current.
// A view has a `title`, `load(route, me)`, which fetches, and `draw(data, route, me, glance)`, which does not.

import { Refusal, ask, dropToken, hasToken, isReady, keepToken } from "./api.js";
import { h, patch } from "./dom.js";
import { drone, drones } from "./drones.js";
import { second } from "./format.js";
import { job, jobs } from "./jobs.js";
import { overview } from "./overview.js";
import { empty, icon, message, notice } from "./parts.js";
import { sites } from "./sites.js";

const EVERY_MS = 5000;
// By role: each tab's address, name, view, and view of one item.
const TABS = {
  admin: [["", "Overview", overview], ["sites", "Sites", sites], ["drones", "Drones", drones, drone], ["jobs", "Jobs", jobs, job]],
  user: [["jobs", "My jobs", jobs, job], ["sites", "Sites", sites]],
};

let me = null; // who the token says we are
let shown = null; // the last answer: its address, route and data, an admin's overview, and when it came
let refusal = null; // of the last request
let asked = 0; // counts requests, so that a late answer to an earlier one is dropped
let timer;

function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [tab, item] = path.split("/").map((part) => new URLSearchParams(`p=${part}`).get("p"));
  const tabs = TABS[me.role];
  const [address, , list, single] = tabs.find(([address]) => address === tab) ?? tabs[0];
  const view = (address === tab && item && single) || list;
  return { tab: address, item, view, query: Object.fromEntries(new URLSearchParams(query)) };
}

async function refresh() {
  const mine = ++asked;
  clearTimeout(timer);
  if (!hasToken()) return draw();
  try {
    const caller = me ?? (await ask(["me"]));
    if (mine !== asked) return;
    me = caller;
    const [route, address] = [currentRoute(), location.hash];
    const loading = route.view.load(route, me);
    loading.catch(() => {}); // before the first cycle it is refused, and not needed
    const glance = me.role === "admin" ? await ask(["overview"]) : null;
    const data = glance && !glance.planned_at ? null : await loading;
    const isBehind = !glance && !(await isReady()); // an admin is told the cause
    if (mine !== asked) return;
    [shown, refusal] = [{ address, route, data, glance, isBehind, at: Date.now() / 1000 }, null];
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (mine !== asked) return;
    if (error.status === 401 || (error.status === 403 && !me)) return signOut(error);
    refusal = error;
  }
  timer = setTimeout(() => document.hidden || refresh(), EVERY_MS);
  draw();
}

function signIn(token) {
  const bare = token.replace(/^.*#token=|^\s*Bearer\s/i, "").replace(/\s/g, "");
  if (!/^[!-~]+$/.test(bare)) return signOut(new Refusal(401, "That is not a token."));
  keepToken(bare);
  me = shown = refusal = null;
  draw();
  refresh();
}

function signOut(cause = null) {
  dropToken();
  document.getElementById("question").close();
  document.getElementById("question").replaceChildren();
  [me, shown, refusal] = [null, null, cause];
  refresh();
}

function draw() {
  const page = hasToken() ? [skipLink(), header(), h("main", { tabindex: -1, "aria-busy": `${!refusal && shown?.address !== location.hash}` }, body())] : [gate()];
  patch(document.getElementById("app"), page);
  const troubles = shown?.glance?.troubles.length;
  const title = me ? [currentRoute().view.title, shown?.glance?.name] : [hasToken() ? "" : "Sign in"];
  document.title = (troubles ? `(${troubles}) ` : "") + [...title, "Overlay"].filter(Boolean).join(" · ");
}

const brand = (name) =>
  h("div.brand", h("img", { src: "static/logo.svg", alt: "", width: 22, height: 22 }), h("b", "Overlay"), name && h("span", name));

const skipLink = () =>
  h("a.skip", { href: "#/", onclick: (event) => (event.preventDefault(), document.querySelector("main").focus()) }, "Skip to content");

function header() {
  const troubles = shown?.glance?.troubles ?? [];
  const alarm = troubles.length > 0 && h(`span.badge.${troubles[0].severity === "error" ? "bad" : "warn"}`, { title: "Problems" }, `${troubles.length}`);
  const tabs = (me ? TABS[me.role] : []).map(([address, name]) =>
    h("a", { href: `#/${address}`, "aria-current": address === currentRoute().tab && "page" }, name, address === "" && alarm),
  );
  const account = h(
    "div.account",
    h("small.updated", shown && `Updated ${second(shown.at)}`),
    h("small", me && [me.owner, me.role === "admin" && "admin"].filter(Boolean).join(", ")),
    h("button.bare", { "aria-label": "Switch between light and dark", onclick: switchTheme }, icon("theme")),
    h("button.bare", { onclick: () => signOut() }, "Sign out"),
  );
  return h("header.top", h("div", brand(shown?.glance?.name), h("nav", { "aria-label": "Views" }, tabs), account));
}

function body() {
  const route = me && currentRoute();
  const isCurrent = shown && shown.route.view === route.view && shown.route.item === route.item;
  if (refusal && [400, 403, 404].includes(refusal.status)) {
    const back = h("a", { href: `#/${route?.tab ?? ""}` }, "Back to the list");
    return h("div.card", empty(refusal.status === 404 ? "Not found" : "That cannot be shown", message(refusal.message), h("br"), back));
  }
  const behind = shown?.isBehind && notice("warn", h("p", "The daemon has no current view of the pool, so this page may be out of date."));
  const outage =
    refusal &&
    notice(
      "bad",
      h("b", refusal.status ? "The daemon cannot answer now" : "The daemon cannot be reached"),
      h("p", message(refusal.message), isCurrent && ` This is what was known at ${second(shown.at)}.`, " The page keeps trying."),
    );
  const content = !isCurrent
    ? !refusal && empty("Loading…")
    : (shown.data ? route.view : overview).draw(shown.data, { ...shown.route, typed: route.query }, me, shown.glance);
  const key = `${route?.tab}/${route?.item}`;
  return [h("div", { role: "alert", hidden: !(outage || behind) }, outage || behind), h(`div.stack.${refusal ? "stale" : ""}`, { "data-key": key }, content)];
}

function gate() {
  const onsubmit = (event) => (event.preventDefault(), signIn(event.currentTarget.elements.token.value));
  const expired = /expired/.test(refusal?.message);
  return h(
    "main.gate",
    h(
      "form.card",
      { onsubmit },
      brand(),
      h("h1", expired ? "Your token has expired" : "Sign in"),
      refusal && h("div", { role: "alert" }, notice(expired ? "warn" : "bad", h("p", message(refusal.message)))),
      h("label", "Token", h("input", { name: "token", type: "password", required: true, autofocus: true, autocomplete: "off" })),
      h("button.primary", "Sign in"),
      h("p.quiet", message("Paste a token from your identity provider, or ask an admin for a link. `overlay token` makes one.")),
    ),
  );
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.theme = (root.theme ?? system) === "dark" ? "light" : "dark";
  if (root.theme === system) localStorage.removeItem("overlay-theme");
  else localStorage.setItem("overlay-theme", root.theme);
}

function navigate() {
  const token = location.hash.match(/^#token=(.*)/)?.[1];
  if (token != null) {
    history.replaceState(null, "", "#/");
    return signIn(token);
  }
  if (me && shown?.route.view !== currentRoute().view) scrollTo(0, 0);
  if (refusal?.status) refusal = null;
  draw();
  refresh();
}

if (localStorage.getItem("overlay-theme")) document.documentElement.dataset.theme = localStorage.getItem("overlay-theme");
addEventListener("hashchange", navigate);
addEventListener("acted", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
navigate();

// Charts. Shapes are SVG that stretches and labels are HTML, so they fit any width without being drawn again.

import { h, patch } from "./dom.js";
import { brief, clock, day, moment, number, second, span } from "./format.js";

const TICKS_S = [5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 172800, 604800, 2592000];

export const share = (value) => `${(100 * value).toFixed(3)}%`;
export const canvas = (...shapes) =>
  h("svg", { viewBox: "0 0 1000 1000", preserveAspectRatio: "none", "aria-hidden": "true" }, shapes);
export const legend = (series) =>
  h("ul.legend", series.map(({ name, colour }) => h("li", h(`i.key.${colour}`), name)));

/** Round times of the viewer's own zone. */
export function timeAxis(from, to) {
  const step = TICKS_S.find((step) => (to - from) / step <= 7) ?? (to - from) / 6;
  const zone = 60 * new Date(to * 1000).getTimezoneOffset();
  const labels = [];
  for (let at = Math.ceil((from - zone) / step) * step + zone; at <= to; at += step) {
    const x = (at - from) / (to - from);
    const write = step >= 86400 || (at - zone) % 86400 === 0 ? day : step < 60 ? second : clock;
    if (x > 0.03 && x < 0.97) labels.push(h("span", { style: { left: share(x) } }, write(at)));
  }
  return h("div.x-axis", { "aria-hidden": "true" }, labels);
}

/**
 * Values that each hold for `step` seconds from their time; null is a gap. Series with `stacked` are piled up as areas,
 * and the others are lines. The pointer and the arrow keys read values off.
 */
export function timeChart({ label, from, to, step, times, series, unit }) {
  const tops = times.map(() => 0);
  const layers = series.map((one) => {
    const base = [...tops];
    const values = one.values.map((value, n) => (value == null || !one.stacked ? value : (tops[n] += value)));
    return { ...one, base, tops: values };
  });
  const ticks = roundTicks(1.02 * Math.max(1, ...layers.flatMap((layer) => layer.tops)));
  const x = (at) => Math.min(1, Math.max(0, (at - from) / (to - from)));
  const point = (at, value) => `${(1000 * x(at)).toFixed(1)},${(1000 - (1000 * value) / ticks.at(-1)).toFixed(1)}`;
  const edge = (run, values) => [
    point(times[run[0]], values[run[0]]),
    ...run.map((n) => point(times[n] + step / 2, values[n])),
    point(times[run.at(-1)] + step, values[run.at(-1)]),
  ];
  const paths = layers.map(({ colour, stacked, tops, base }) => {
    const outline = (run) => (stacked ? `${edge(run, tops).join("L")}L${edge(run, base).reverse().join("L")}Z` : edge(run, tops).join("L"));
    const d = stretches(times, tops, step).map((run) => `M${outline(run)}`).join("");
    return h(`path.${stacked ? "area" : "line"}.${colour}`, { d });
  });

  const show = (plot, n) => {
    const tip = plot.querySelector(".tip");
    tip.place = n;
    if (times[n] == null) return tip.replaceChildren();
    const at = x(times[n] + step / 2);
    const rows = series.map(({ name, colour, values }) =>
      h("p", h(`i.key.${colour}`), h("span", name), h("b", number(values[n]))),
    );
    const box = h(`div.${at > 0.5 ? "before" : "after"}`, h("small", `${moment(times[n])} · ${unit}`), rows);
    patch(tip, [h("div.cursor", { style: { left: share(at) } }, box)]);
  };
  const plot = h(
    "div.plot",
    {
      tabindex: 0,
      role: "group",
      "aria-label": `${label}. The arrow keys read its values.`,
      onpointermove({ currentTarget, clientX }) {
        const { left, width } = currentTarget.getBoundingClientRect();
        const at = from + ((clientX - left) / width) * (to - from);
        show(currentTarget, times.findIndex((time) => time <= at && at < time + step));
      },
      onkeydown(event) {
        const move = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity }[event.key];
        if (!move) return;
        event.preventDefault();
        const place = event.currentTarget.querySelector(".tip").place ?? (move < 0 ? times.length : -1);
        show(event.currentTarget, Math.min(times.length - 1, Math.max(0, place + move)));
      },
      onpointerleave: ({ currentTarget }) => show(currentTarget, null),
      onblur: ({ currentTarget }) => show(currentTarget, null),
    },
    ticks.map((tick) => rule(tick / ticks.at(-1), brief(tick))),
    canvas(paths),
    h("div.tip", { "aria-live": "polite" }),
  );
  return h("div.chart", plot, timeAxis(from, to));
}

/** Pairs of a predicted and a true time, on logarithmic axes. */
export function scatter(pairs) {
  const marks = [1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 366 * 86400];
  const all = pairs.flat();
  const low = marks.findLast((mark) => mark <= Math.min(...all)) ?? 1;
  const high = marks.find((mark) => mark > low && mark >= Math.max(...all)) ?? marks.at(-1);
  const place = (time) => Math.min(1, Math.log(Math.max(time, low) / low) / Math.log(high / low));
  const ticks = marks.filter((mark) => mark >= low && mark <= high);
  const dots = pairs.map(([guess, truth]) => `M${(1000 * place(truth)).toFixed()},${(1000 - 1000 * place(guess)).toFixed()}h.01`);
  return h(
    "div.chart",
    h(
      "div.plot",
      { role: "img", "aria-label": "Predicted against true run times" },
      ticks.map((tick) => rule(place(tick), span(tick))),
      canvas(h("path.diagonal", { d: "M0,1000L1000,0" }), h("path.dots", { d: dots.join("") })),
    ),
    h("div.x-axis.all", ticks.map((tick) => h("span", { style: { left: share(place(tick)) } }, span(tick)))),
  );
}

/** Parts of a whole, side by side. `mark` is a share of it at which a line is drawn. */
export function meter(label, whole, parts, mark) {
  const widths = parts.map(([colour, value]) => h(`i.${colour}`, { style: { width: share(value / (whole || 1)) } }));
  const line = mark != null && h("b", { style: { left: share(Math.min(1, Math.max(0, mark))) } });
  return h("div.meter", { role: "img", "aria-label": label, title: label }, h("div", widths), line);
}

const rule = (height, text) => h("div.rule", { style: { bottom: share(height) }, "aria-hidden": "true" }, h("span", text));

function roundTicks(most) {
  const power = 10 ** Math.floor(Math.log10(most / 4));
  const step = Math.max(1, power * [1, 2, 5, 10].find((factor) => factor * power >= most / 5));
  return Array.from({ length: Math.ceil(most / step) + 1 }, (_, n) => n * step);
}

/** The indices of each unbroken stretch. */
function stretches(times, values, step) {
  const runs = [];
  values.forEach((value, n) => {
    if (value == null) return;
    if (values[n - 1] == null || times[n] - times[n - 1] > 1.5 * step) runs.push([]);
    runs.at(-1).push(n);
  });
  return runs;
}

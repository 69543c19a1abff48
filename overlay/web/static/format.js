// Amounts and times, as the page writes them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const cents = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const local = (options) => {
  const format = new Intl.DateTimeFormat("en-GB", options);
  return (at) => format.format(at * 1000);
};

export const NONE = "–";
export const number = (value) => (value == null ? NONE : (Math.abs(value) >= 100 ? whole : short).format(value));
export const brief = (value) => compact.format(value);
export const money = (value) => (value > 0 && value < 0.005 ? "< 0.01" : (value >= 100 ? whole : cents).format(value));
export const percent = (share) => (Number.isFinite(share) ? `${Math.round(100 * share)}%` : NONE);
export const counted = (count, noun) => `${whole.format(count)} ${noun}${count === 1 ? "" : "s"}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const watts = (value) => (value >= 1000 ? `${number(value / 1000)} kW` : `${number(value)} W`);
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

export const clock = local(CLOCK);
export const second = local({ ...CLOCK, second: "2-digit" });
export const day = local({ day: "numeric", month: "short" });
export const moment = (at) => `${day(at)}, ${clock(at)}`;

export function bytes(count) {
  const power = Math.min(5, Math.floor(Math.log10(count) / 3));
  return `${number(count / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

/** In its two largest units. */
export function span(seconds) {
  if (seconds == null) return NONE;
  let left = Math.max(0, Math.round(seconds));
  const parts = [];
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["m", 60], ["s", 1]]) {
    const count = Math.floor(left / size);
    left -= count * size;
    if (count || parts.length) parts.push(count ? count + unit : "");
  }
  return parts.slice(0, 2).join(" ").trim() || "0s";
}

export const memory = (mb) => (mb >= 1024 ? `${number(mb / 1024)} GiB` : `${mb} MiB`);
export const size = ({ cores, memory_mb, gpus }) =>
  [counted(cores, "core"), memory_mb && memory(memory_mb), gpus && counted(gpus, "GPU")].filter(Boolean).join(", ");

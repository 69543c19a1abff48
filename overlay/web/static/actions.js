// An admin's verbs, each of which is confirmed first.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { message, notice } from "./parts.js";

const EFFECTS = {
  sites: {
    pause: "No new drone is launched there. Its drones and their jobs run on.",
    drain: "No new drone is launched there. Pending drones are cancelled, and the others finish their jobs and leave.",
    resume: "Drones may be launched there again. Those that are draining still leave.",
  },
  drones: {
    pause: "It takes no new job, and its jobs run on.",
    drain: "It finishes its jobs and leaves, or is cancelled if it has not started. This cannot be undone.",
    resume: "It takes jobs again.",
  },
  nodes: { clear: "New drones may run on it at once, and it is forgotten that it was sick." },
};
const DONE = { clear: "is cleared", pause: "is paused", drain: "is draining", resume: "is resumed" };

/** `path` is that of the thing in the API, and ends with its kind and its name. */
export const actions = (path, verbs) =>
  h(
    "span.actions",
    verbs.map((verb) =>
      h("button.small", { "aria-label": `${sentence(verb)} ${path.at(-1)}`, onclick: () => confirm(path, verb) }, sentence(verb)),
    ),
  );

function confirm(path, verb) {
  const [kind, name] = path.slice(-2);
  const dialog = document.getElementById("question");
  const reason = h("input", { maxlength: 200, autocomplete: "off" });
  const problem = h("div", { role: "alert", hidden: true });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await ask([...path, verb], { reason: reason.value.replace(/\s+/g, " ").trim() }, "POST");
      dialog.close();
      toast(`${name} ${DONE[verb]}.`);
    } catch (refusal) {
      const unsure = "The daemon did not answer, so this may or may not have been done.";
      problem.replaceChildren(notice("bad", h("p", message(refusal.status ? refusal.message : unsure))));
      problem.hidden = false;
    }
    dispatchEvent(new Event("acted"));
  }
  dialog.replaceChildren(
    h(
      "form.stack",
      { onsubmit },
      h("h2", { id: "question-title" }, `${sentence(verb)} ${name}?`),
      h("p", EFFECTS[kind][verb]),
      ["pause", "drain"].includes(verb) && h("label", h("span", "Reason ", h("small", "(optional; users may see it)")), reason),
      problem,
      h(
        "div.bar",
        h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
        h(`button.${verb === "drain" ? "danger" : "primary"}`, sentence(verb)),
      ),
    ),
  );
  dialog.showModal();
}

let fading;

function toast(text) {
  const box = document.getElementById("toast");
  box.textContent = text;
  clearTimeout(fading);
  fading = setTimeout(() => box.replaceChildren(), 6000);
}

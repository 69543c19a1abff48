// Building the page. Strings only ever become text nodes or attribute values, so no data can become markup.

const SVG = new Set(["svg", "path", "rect", "line", "circle", "title", "g"]);
const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit", "onkeydown", "onpointermove", "onpointerleave", "onblur"];

/** h("a.button.small", {href}, ...children). Children that are null, undefined, false or "" are left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.some(Boolean)) node.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(node.style, value);
    else if (HANDLERS.includes(name)) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return node;
}

/** Give `parent` these children, keeping the nodes that it has, and with them focus, selection and scrolling. */
export function patch(parent, children) {
  children.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName !== fresh.nodeName || old.dataset?.key !== fresh.dataset?.key) old.replaceWith(fresh);
    else if (old.nodeType === Node.ELEMENT_NODE) update(old, fresh);
    else if (old.data !== fresh.data) old.data = fresh.data;
  });
  while (parent.childNodes.length > children.length) parent.lastChild.remove();
}

function update(old, fresh) {
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value; // the policy forbids setting the attribute
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of HANDLERS) old[name] = fresh[name];
  const value = fresh.value;
  if (!old.classList.contains("tip")) patch(old, [...fresh.childNodes]);
  if (old.matches("[type=search], select") && old !== document.activeElement) old.value = value;
}

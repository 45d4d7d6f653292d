// Building the page. Text only ever enters it through `make` and `textContent`, so it stays text.

export const $ = (id) => document.getElementById(id);
export const percent = (proportion) => `${Math.round(100 * proportion)}%`;
export const number = (value) => (typeof value === "number" && !Number.isInteger(value) ? String(+value.toPrecision(5)) : String(value));
export const counted = (count, noun, plural = `${noun}s`) => `${count.toLocaleString("en")} ${count === 1 ? noun : plural}`;

const present = (children) => children.flat().filter((child) => child || child === 0);

/** An element from a selector such as "p.muted.small". Children that are false, null or empty are left out. */
export function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...present(children));
  return element;
}

export const fill = (element, ...children) => element.replaceChildren(...present(children));
export const withProperties = (selector, properties, ...children) => Object.assign(make(selector, ...children), properties);
export const button = (text, onclick, properties = {}) => withProperties("button", { type: "button", onclick, ...properties }, text);
export const section = (title, ...children) => make("div.stack", make("h3", title), ...children);

export function meter(name, proportion, text, style) {
  const bar = make("span");
  bar.style.width = `${100 * proportion}%`;
  return make(`div.meter${style ? `.${style}` : ""}`, make("span", name), make("div.track", bar), make("span", text));
}

/** Show a text, or with none hide its element. */
export function say(element, text) {
  element.textContent = text ?? "";
  element.hidden = !text;
}

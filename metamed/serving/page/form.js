// The form for a case's fields, on the screen Ask.

import { $, button, fill, make, number, withProperties } from "./elements.js";
import { call } from "./server.js";

const TYPING_PAUSE = 150; // Milliseconds.
let readers = []; // For each field, its name and the function that gives its text.

/** The form's values by field, null where one is empty. */
export const formRow = () => Object.fromEntries(readers.map(([name, read]) => [name, read().trim() || null]));

function plainField({ name, type, low, high, choices = [] }, place) {
  const input = withProperties(type === "text" ? "textarea" : "input", { id: `field-${place}`, ariaLabel: name });
  if (type === "text") input.rows = 5;
  input.setAttribute("list", `choices-${place}`);
  input.setAttribute("aria-describedby", `hint-${place}`);
  const hint = choices.length ? choices.join(", ") : Number.isFinite(low) && Number.isFinite(high) && `usually ${number(low)} to ${number(high)}`;
  readers.push([name, () => input.value]);
  return make(type === "text" ? "label.wide" : "label", make("span.small", name), input,
    withProperties("span.hint", { id: `hint-${place}` }, hint),
    withProperties("datalist", { id: `choices-${place}` }, choices.map((value) => make("option", String(value)))));
}

/** Signs are chosen from suggestions, as present or absent. Whatever is left typed or pasted counts too. */
function signsField({ name }) {
  const signs = new Map(), chosen = make("div.stack"), suggestions = make("div.stack.suggestions");
  const input = withProperties("input", { ariaLabel: name, placeholder: "Type a sign", oninput: suggest, onkeydown: takeFirst });

  function showChosen() {
    fill(chosen, [...signs.values()].map((sign) => make(`div.sign${sign.absent ? ".absent" : ""}`,
      make("span", sign.name),
      button(sign.absent ? "absent" : "present", () => choose(sign, !sign.absent), { title: "Switch between present and absent" }),
      button("×", () => { signs.delete(sign.id); showChosen(); }, { ariaLabel: `Remove ${sign.name}` }))));
  }

  function choose(sign, absent) {
    signs.set(sign.id, { ...sign, absent });
    showChosen();
  }

  function take(sign, absent) {
    choose(sign, absent);
    input.value = "";
    fill(suggestions);
    input.focus();
  }

  async function suggest() {
    const text = input.value;
    fill(suggestions); // Or Enter would take a suggestion for the earlier text.
    await new Promise((done) => setTimeout(done, TYPING_PAUSE));
    if (text !== input.value || text.trim().length < 2) return;
    const found = await call("POST", "terms", { text }).catch(() => []); // The typed text can still be sent.
    if (text !== input.value) return;
    fill(suggestions, found.map((sign) => make("div.sign",
      make("span", sign.name),
      button("Add", () => take(sign, false), { ariaLabel: `Add ${sign.name}` }),
      button("Exclude", () => take(sign, true), { ariaLabel: `Exclude ${sign.name}` }))));
  }

  function takeFirst(event) {
    if (event.key !== "Enter" || !input.value.trim()) return;
    event.preventDefault();
    suggestions.querySelector("button")?.click();
  }

  $("form").addEventListener("reset", () => { signs.clear(); fill(chosen); fill(suggestions); });
  const written = () => [...signs.values()].map(({ id, absent }) => (absent ? `NOT ${id}` : id));
  readers.push([name, () => [...written(), input.value].filter(Boolean).join("|")]);
  return make("div.wide.stack", make("span.small", "Signs"), chosen, input, suggestions);
}

export function setUpForm({ fields, takes_terms, takes_genes, takes_files }) {
  readers = [];
  fill($("fields"), fields.map(takes_terms ? signsField : plainField), takes_genes && plainField({ name: "genes" }, fields.length));
  $("form").hidden = !fields.length;
  $("form-buttons").hidden = takes_files;
}

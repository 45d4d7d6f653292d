// The screen Ask: sending cases, and listing and saving their answers.

import { card } from "./cards.js";
import { $, button, counted, fill, withProperties } from "./elements.js";
import { formRow, setUpForm } from "./form.js";
import { call } from "./server.js";

const EXPLAINED_UNASKED = 3, RANKED = 10;
const MOST_SAVED = 100; // Of the possible classes. No cell of a sheet could show more.
let model, answered = [], filledIn = 0, asking = Promise.resolve();

async function ask({ files, row, together }, query = "") {
  let body = { rows: [row] };
  if (files) {
    if (!files.length) throw new Error("The folder holds no files.");
    if (files.length > model.limits.inputs || files.reduce((sum, file) => sum + file.size, 0) > 1e6 * model.limits.megabytes) {
      throw new Error(`A case may have ${model.limits.megabytes} MB, in up to ${counted(model.limits.inputs, "file")}.`);
    }
    body = new FormData();
    for (const file of files) body.append("file", file, file.name);
    if (row) body.append("row", JSON.stringify(row));
  }
  if (model.takes_terms) query += `&top=${RANKED}`;
  return call("POST", `predict?together=${Boolean(together)}${query}`, body);
}

async function answerEach(cases) {
  const [text, bar] = $("working").children, cards = [], before = $("answers").firstChild;
  for (const [done, sent] of cases.entries()) {
    text.textContent = cases.length > 1 ? `Reading case ${done + 1} of ${cases.length}…` : "Reading the case…";
    done ? (bar.value = done / cases.length) : bar.removeAttribute("value");
    const { answers, notes } = await ask(sent).catch((error) => ({ answers: [{ error: error.message }], notes: [] }));
    if (answers.length === 1) answers[0].input = sent.name;
    for (const [place, answer] of answers.entries()) {
      const askWhy = async () => (await ask(sent, `&explain=true&only=${place}`)).answers[0];
      cards.push(card(answer, place ? [] : notes, model, askWhy));
      $("answers").insertBefore(cards.at(-1).element, before);
    }
    answered.push(...answers);
    showAnswers();
  }
  cards[0]?.element.scrollIntoView({ block: "nearest" });
  for (const each of cards.filter(({ explain }) => explain).slice(0, EXPLAINED_UNASKED)) each.explain();
}

/** After any cases that were sent earlier. */
function answerAll(cases) {
  asking = asking.then(() => {
    $("working").hidden = false;
    return answerEach(cases).catch(reportError);
  }).then(() => { $("working").hidden = true; });
}

function showAnswers() {
  $("no-answers").hidden = answered.length > 0;
  $("answers-foot").hidden = !answered.length;
}

// Saving

function csvCell(value) {
  const text = Array.isArray(value) ? value.join("|") : value ?? "";
  const inert = typeof text === "string" && /^'*[=+\-@\t\r]/.test(text) ? `'${text}` : String(text); // No formula is run.
  return `"${inert.replaceAll('"', '""')}"`;
}

function cellsOf({ probabilities = [], ranking = [], file, outline, ...cells }) {
  for (const { label, probability } of ranking.length ? [] : probabilities) cells[`p(${label})`] = probability;
  for (const [place, { label, ...reasons }] of ranking.entries()) {
    cells[`rank ${place + 1}`] = label;
    for (const [name, value] of Object.entries(reasons)) cells[`rank ${place + 1} ${name.replace("_", " ")}`] = value;
  }
  if (cells.possible?.length > MOST_SAVED) cells.possible = `(${counted(cells.possible.length, "class", "classes")})`;
  return cells;
}

function saveAnswers() {
  const rows = answered.map(cellsOf);
  const columns = [...new Set(["input", ...rows.flatMap(Object.keys)])];
  const lines = [columns, ...rows.map((row) => columns.map((name) => row[name]))].map((cells) => `${cells.map(csvCell).join(",")}\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" })); // Without the mark, Excel garbles accents.
  withProperties("a", { href, download: "answers.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Files

const alone = (file) => ({ name: file.name, files: [file] });

function send(files, folders = []) {
  const row = model.takes_files && model.fields.length ? formRow() : undefined;
  const name = files.length > 1 ? `${files[0].name} and ${files.length - 1} more` : files[0]?.name;
  const loose = $("together").checked && files.length ? [{ name, files, together: true }] : files.map(alone);
  answerAll([...folders, ...loose].map((each) => ({ ...each, row })));
}

async function filesIn(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [await new Promise((done, fail) => entry.file(done, fail))];
  const reader = entry.createReader(), found = [];
  for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) found.push(...some);
  return (await Promise.all(found.map(filesIn))).flat();
}

/** A folder of pictures or recordings is one case. In a folder of notes or sheets, each file is its own. */
async function casesIn(folder) {
  const files = await filesIn(folder);
  return model.takes_files || !files.length ? [{ name: folder.name, files, together: true }] : files.map(alone);
}

async function dropped(event) {
  event.preventDefault();
  $("drop").classList.remove("over");
  if ($("view-ask").hidden) return;
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const entries = items.map((item) => item.webkitGetAsEntry());
  const files = items.filter((_, place) => !entries[place]?.isDirectory).map((item) => item.getAsFile());
  send(files, (await Promise.all(entries.filter((entry) => entry?.isDirectory).map(casesIn))).flat());
}

function sample({ name, address }) {
  const bytes = Uint8Array.from(atob(address.split(",")[1]), (character) => character.charCodeAt(0));
  return button(withProperties("img", { src: address, alt: name }), () => answerAll([alone(new File([bytes], name))]));
}

export function setUpAsking(described) {
  model = described;
  setUpForm(model);
  $("purpose").textContent = model.summary.Purpose;
  $("drop-title").textContent = model.takes_files ? "Drop files here" : "Or drop a sheet of cases";
  $("together").parentElement.hidden = !model.takes_files && !model.takes_bags;
  $("together-text").textContent = model.takes_files
    ? "The files are one case, such as a DICOM series" : "The sheet's rows are one case";
  $("samples").hidden = !model.samples.length;
  fill($("sample-pictures"), model.samples.map(sample));
  $("limits").textContent = `Up to ${model.limits.megabytes} MB a case. The server keeps nothing that you send.`;
  $("assumption").textContent = model.assumption;
}

$("form").onsubmit = (event) => {
  event.preventDefault();
  if (!model.takes_files) answerAll([{ name: `Case ${++filledIn}`, row: formRow(), together: model.takes_bags }]);
};
$("files").onchange = ({ target }) => { send([...target.files]); target.value = ""; };
$("save").onclick = saveAnswers;
$("clear").onclick = () => { asking = asking.then(() => { answered = []; fill($("answers")); showAnswers(); }); };
document.ondragover = (event) => { event.preventDefault(); $("drop").classList.add("over"); };
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = dropped;

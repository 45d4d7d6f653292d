// The screen Label. Each tab is a reader, for whom the server reserves a case. The predictor learns in the background.

import { $, button, counted, fill, make, meter, number, percent, say, section } from "./elements.js";
import { call } from "./server.js";
import { viewer } from "./viewer.js";

const KEYS = "123456789abcdefghijklmnopqrtvwxyz"; // S skips and U undoes.
const LOOKING_TIME = 500; // Milliseconds for which a new case takes no label, so that a double tap cannot give it one.
const reader = crypto.getRandomValues(new Uint32Array(2)).join("-");
const changes = []; // This tab's own, for Undo: each has the case's `id` and `title`, its `label`, and that `before`.
let shown = null, busy = false, started = false, refreshing = false, stale = false;

const quoted = (label) => `“${label}”`;
const hold = (id) => call("PUT", `labelling/readers/${reader}/${id}`);
const put = (id, body) => call("PUT", `labelling/cases/${id}/label`, body);

function report(text, isBad = false) {
  $("saved").textContent = text;
  $("saved").classList.toggle("bad", isBad);
}

/** Ask in a dialog, which cannot be off screen. Gives the value of the chosen `[text, value]`, or else undefined. */
function question(text, answers, dismissal) {
  return new Promise((resolve) => {
    const answer = (value) => () => { resolve(value); $("question").close(); };
    $("question-text").textContent = text;
    fill($("question-answers"), answers.map(([title, value]) => button(title, answer(value))), button(dismissal, answer(), { autofocus: true }));
    $("question").oncancel = answer();
    $("question").showModal();
  });
}

// The case

function choices({ classes, likely, label }) {
  const offered = classes.length > KEYS.length ? likely : classes; // Those change with the case, so they get no keys.
  return offered.map((name, place) => {
    const key = offered === classes && KEYS[place];
    const choice = button([key && make("kbd", key.toUpperCase()), make("span", name)], () => give(name), { ariaPressed: name === label });
    if (key) choice.dataset.key = key;
    return choice;
  });
}

async function show(id, isReopened = false) {
  shown = id && { id };
  $("choosing").hidden = true;
  $("skip").hidden = !id || isReopened;
  $("next").hidden = !$("skip").hidden;
  if (!id) return fill($("case"), make("p.empty", "No case is left for you to label. Thank you."));
  try {
    const found = await call("GET", `labelling/cases/${id}`), view = found.view && (await viewer(id, found.view));
    const lines = Object.entries(found.values).map(([name, value]) =>
      make(String(value).length > 40 ? "div.wide" : "div", make("dt", name), make("dd", value === null ? "–" : number(value))));
    const heading = make("div.inline.spread", make("h2", found.title), found.label && make("span.muted", `Labelled ${quoted(found.label)}`));
    fill($("case"), heading, view, lines.length > 0 && make("dl", lines));
    fill($("choices"), choices(found));
    shown = found;
    $("choosing").hidden = false;
  } catch (error) {
    fill($("case"), make("p.notice.bad", `This case cannot be shown. ${error.message}`));
  }
}

async function showNext() {
  shown = null; // If the next one cannot be had, the last must not take a second label.
  $("choosing").hidden = $("skip").hidden = true;
  $("next").hidden = false;
  await show(await call("POST", `labelling/readers/${reader}`));
}

// The column beside it

function change(title, note, [first, now]) {
  return section(title, meter("At first", first, percent(first)), meter("Now", now, percent(now), "lead"), make("p.muted.small", note));
}

function caseList(title, cases) {
  const line = ({ id, title, label }) => button([make("span", title), make("strong", label)], () => act(() => hold(id).then(() => show(id, true))));
  return cases.length > 0 && section(title, make("div.cases", cases.toReversed().map(line)));
}

function showState({ classes, labelled, cases, done, sheet, progress, problem }) {
  $("labelled").textContent = labelled;
  $("of-cases").textContent = `of ${counted(cases, "case")} labelled`;
  $("sheet").textContent = `Each label goes to ${sheet} at once. The answers under Ask use them too.`;
  fill($("classes"), classes.map((name) => make("option", name)));
  say($("problem"), problem);
  fill($("progress"),
    progress.right ? change("Right on the labelled cases", "Each is tested without its patient's labels. They are the hard ones.", progress.right)
      : !problem && make("p.muted.small", "Label a few cases to see the predictor change."),
    progress.clear && change("Cases with one clear answer", "In a sample of the pool, all other classes are ruled out.", progress.clear));
  fill($("done"),
    caseList("Labels given: open one to change it", done.filter(({ label }) => label)),
    caseList("Skipped", done.filter(({ label }) => !label)));
}

async function refresh() {
  stale = true;
  if (refreshing) return;
  for ($("progress").ariaBusy = refreshing = true; stale; ) {
    stale = false;
    await call("GET", "labelling").then(showState, (error) => say($("problem"), error.message));
  }
  $("progress").ariaBusy = refreshing = false;
}

// Actions

/** Run one action at a time, and take no other until its case has been on show for a moment. */
async function act(action, failure = "") {
  if (busy) return;
  $("actions").disabled = $("case").ariaBusy = busy = true;
  try {
    await action();
    refresh();
    await new Promise((done) => setTimeout(done, LOOKING_TIME));
  } catch (error) {
    report(`${error.isUnsaved ? failure : ""} ${error.message}`.trim(), true);
    await question($("saved").textContent, [], "Close");
  }
  $("undo").disabled = !changes.length;
  $("undo").title = changes.length ? `Take back the label of ${changes.at(-1).title}` : "";
  $("actions").disabled = $("case").ariaBusy = busy = false;
}

/** Save a label, after asking whatever the server wants confirmed. Gives nothing if the reader thinks better of it. */
async function save(id, body) {
  try {
    return { label: await put(id, body), before: body.replaces };
  } catch (error) {
    if (error.status !== 409) throw Object.assign(error, { isUnsaved: true });
    const { similar, label } = error.content;
    const answer = await (similar
      ? question(`${error.message}${similar.length ? " Did you mean another?" : ""}`,
        [...similar.map((name) => [`Use ${quoted(name)}`, { label: name }]), [`Add ${quoted(body.label)} as a new class`, { new_class: true }]], "Cancel")
      : question(error.message, [[body.label ? `Replace it with ${quoted(body.label)}` : "Remove it", { replaces: label }]], "Keep it"));
    if (!answer && !similar && shown?.id === id) await show(id, true);
    return answer && save(id, { ...body, ...answer });
  }
}

const give = (label) => act(async () => {
  const { id, title } = shown, saved = await save(id, { label, replaces: shown.label });
  if (!saved) return report(`Nothing was saved for ${title}.`);
  changes.push({ id, title, ...saved });
  report(`Saved ${title} as ${quoted(saved.label)}${saved.before && saved.before !== saved.label ? `, in place of ${quoted(saved.before)}` : ""}.`);
  $("other").reset();
  $("other").elements.label.blur();
  await showNext();
}, "The label was not saved.");

$("undo").onclick = () => act(async () => {
  const { id, title, label, before } = changes.at(-1);
  await hold(id); // Or another reader could be given it as soon as it has no label.
  const undone = await save(id, { label: before, replaces: label });
  changes.pop();
  if (!undone) return report(`${title} keeps its label.`);
  report(`Took back ${quoted(label)} from ${title}.`);
  await show(id, Boolean(before));
}, "The label was not taken back.");
$("skip").onclick = () => act(async () => {
  await call("POST", `labelling/cases/${shown.id}/skip`);
  report(`Skipped ${shown.title ?? "the case"}.`);
  await showNext();
});
$("next").onclick = () => act(showNext);
$("other").onsubmit = (event) => { event.preventDefault(); give($("other").elements.label.value); };
document.onkeydown = ({ key, target, repeat, ctrlKey, metaKey, altKey }) => {
  if ($("view-label").hidden || busy || target.matches("input:not([type=range])") || repeat || ctrlKey || metaKey || altKey) return;
  const choice = [...$("choices").children].find((each) => each.dataset.key === key.toLowerCase());
  const pressed = choice ?? { u: $("undo"), s: $("skip") }[key.toLowerCase()];
  if (pressed?.offsetParent) pressed.click(); // A hidden button has none.
};
addEventListener("pagehide", () => started && call("DELETE", `labelling/readers/${reader}`).catch(() => {}));

export function openLabelling() {
  if (started) return refresh();
  started = true;
  fill($("case"), make("div.empty", make("p", "Choosing the next cases…"), make("progress")));
  act(showNext);
}

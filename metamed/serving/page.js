// The clinician's page. Text only ever enters it through `make` and `textContent`, so it stays text.

const $ = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const chance = (share) => (share > 0.995 ? ">99%" : share < 0.005 ? "<1%" : percent(share));
const number = (value) => (typeof value === "number" && !Number.isInteger(value) ? String(+value.toPrecision(5)) : String(value));
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
let model;

function make(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const withProperties = (selector, properties, ...children) => Object.assign(make(selector, ...children), properties);
const section = (title, ...children) => make("div.stack", make("h3", title), ...children);

function meter(name, share, text, style) {
  const fill = make("span");
  fill.style.width = `${100 * share}%`;
  return make(`div.meter${style ? `.${style}` : ""}`, make("span", name), make("div.track", fill), make("span", text));
}

function say(element, text) {
  element.textContent = text ?? "";
  element.hidden = !text;
}

async function call(method, path, body) {
  const headers = { Authorization: `Bearer ${encodeURI(sessionStorage.token ?? "")}` };
  if (body && !(body instanceof FormData)) [body, headers["Content-Type"]] = [JSON.stringify(body), "application/json"];
  const response = await fetch(`v1/${path}`, { method, headers, body }).catch(() => {
    throw new Error("The server does not answer. Check that it is still running, and try again.");
  });
  const content = await response.json().catch(() => ({}));
  if (response.status === 401) show("locked");
  if (response.ok) return content;
  throw new Error(typeof content.detail === "string" ? content.detail : `The server refused this (${response.status}).`);
}

// Asking

async function ask({ files, row, together }, explain = false) {
  let body = { rows: [row] };
  if (files) {
    if (files.length > model.limits.inputs || files.reduce((sum, file) => sum + file.size, 0) > 1e6 * model.limits.megabytes) {
      throw new Error(`A case may have ${model.limits.megabytes} MB, in up to ${counted(model.limits.inputs, "file")}.`);
    }
    body = new FormData();
    for (const file of files) body.append("file", file, file.name);
    if (row) body.append("row", JSON.stringify(row));
  }
  return (await call("POST", `predict?explain=${explain}&together=${Boolean(together)}`, body)).answers;
}

function reasons({ label, parts, picture, heat_map, look_for, error }) {
  if (error) return [make("p.muted.small", error)];
  const [raises, lowers] = label === "value" ? ["raises", "lowers"] : ["for", "against"];
  const most = Math.max(...parts.map((part) => Math.abs(part.weight)), 1e-9);
  const bars = parts.slice(0, 8).map(({ name, weight }) =>
    meter(name, Math.abs(weight) / most, weight > 0 ? raises : lowers, weight > 0 ? "for" : "against"));
  if (look_for.length) bars.push(make("h3", "Look for next"), ...look_for.map((each) => make("p.small", each.sign, make("span.muted", ` (${each.label})`))));
  if (!heat_map) return bars.length ? bars : [make("p.muted.small", "No one part of this case changes the answer.")];
  const pair = withProperties("div.pair", { onclick: () => pair.classList.toggle("large") },
    withProperties("img", { src: picture, alt: "The case" }),
    withProperties("img", { src: heat_map, alt: `The regions that speak for and against ${label}` }));
  return [pair, make("p.muted.small", make("span.key.for", `${raises} ${label}`), make("span.key.against", `${lowers} it`)), ...bars];
}

function why(sent, place) {
  const content = make("div.stack");
  const button = withProperties("button", { onclick: explain }, "Show why");
  async function explain() {
    content.replaceChildren(make("p.muted.small", "Working out why…"), make("progress"));
    try {
      const answer = (await ask(sent, true))[place];
      content.replaceChildren(...reasons(answer.explanation ?? answer));
    } catch (error) {
      content.replaceChildren(make("p.notice.bad", error.message), button);
    }
  }
  content.append(button);
  return { element: make("div", section("Why", content)), explain };
}

function findings(answer) {
  const { possible, probabilities, low, high, file, prediction } = answer;
  const chips = possible?.slice(0, 12).map((name) => make("span", name));
  const sizes = Object.entries(answer).filter(([name]) => /^(millilitres|pixels) of /.test(name));
  return [
    probabilities && section("How likely", probabilities.slice(0, 6).map(({ label, probability }) =>
      meter(label, probability, chance(probability), (possible ? label === prediction : probability > 0.5) && "lead"))),
    possible && section("Cannot be ruled out",
      make("div.chips", chips, possible.length > 12 && make("span", `and ${possible.length - 12} more`)),
      make("p.muted.small", "For about 9 cases in 10, the right class is on this list.")),
    "low" in answer && section("Likely range, for 9 cases in 10",
      make("p", low === null ? "It had too few examples to say." : `${number(low)} to ${number(high)}`)),
    sizes.length > 0 && section("Sizes", sizes.map(([name, size]) => make("p", `${number(size)} ${name}`))),
    file && withProperties("a.button", { download: prediction, href: `data:application/octet-stream;base64,${file}` }, "Save the mask"),
    answer.unusual === false && section("Is it unusual?", make("p.small", "Nothing was noticed, though a disease that it does not know can go unseen.")),
  ];
}

function card(answer, sent, place) {
  const name = make("p.muted.small", answer.input);
  if (answer.error) return { element: make("article.card.answer", name, make("p.notice.bad", answer.error)) };
  const reason = model.explains && (answer.row ? why({ row: answer.row }, 0) : why(sent, place));
  const headline = answer.file ? "Outlined" : number(answer.prediction);
  const element = make(`article.card.answer${answer.unusual ? ".unusual" : ""}`,
    make("div.stack", name, make("h2", answer.possible ? headline : headline.replaceAll("|", ", "))),
    answer.unusual && make("p.notice", make("strong", "This case is unusual. "),
      "It may be of none of the classes, or of another kind altogether. Do not rely on this answer."),
    make("div.halves", make("div", findings(answer)), reason.element));
  return { element, explain: reason.explain };
}

let asking = Promise.resolve();

function answerAll(cases) {
  const [text, bar] = $("working").children;
  asking = asking.then(async () => {
    const cards = [], before = $("answers").firstChild;
    $("working").hidden = false;
    for (const [done, sent] of cases.entries()) {
      text.textContent = cases.length > 1 ? `Reading case ${done + 1} of ${cases.length}…` : "Reading the case…";
      done ? (bar.value = done / cases.length) : bar.removeAttribute("value");
      const answers = await ask(sent).catch((error) => [{ input: sent.files?.[0].name, error: error.message }]);
      if (answers.length === 1 && sent.name) answers[0].input = sent.name;
      for (const [place, answer] of answers.entries()) {
        cards.push(card(answer, sent, place));
        $("answers").insertBefore(cards.at(-1).element, before);
      }
      showAnswers();
    }
    $("working").hidden = true;
    cards[0]?.element.scrollIntoView({ block: "nearest" });
    if (cards.length <= 3) cards.forEach((each) => each.explain?.());
  });
}

function showAnswers() {
  $("no-answers").hidden = $("answers").hasChildNodes();
  $("answers-foot").hidden = !$("answers").hasChildNodes();
}

const formRow = () => Object.fromEntries([...new FormData($("form"))].map(([name, value]) => [name, value.trim() || null]));

function send(files, folders = []) {
  const row = model.takes_files && model.fields.length ? formRow() : undefined;
  const loose = $("together").checked && files.length ? [{ files, together: true }] : files.map((file) => ({ name: file.name, files: [file] }));
  answerAll([...folders, ...loose].map((each) => ({ ...each, row })));
}

async function filesIn(entry) {
  if (entry.name.startsWith(".")) return [];
  if (entry.isFile) return [await new Promise((done, fail) => entry.file(done, fail))];
  const reader = entry.createReader(), found = [];
  for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) found.push(...some);
  return (await Promise.all(found.map(filesIn))).flat();
}

async function dropped(event) {
  event.preventDefault();
  $("drop").classList.remove("over");
  if ($("view-ask").hidden) return;
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const entries = items.map((item) => item.webkitGetAsEntry());
  const files = items.filter((_, place) => !entries[place]?.isDirectory).map((item) => item.getAsFile());
  const folders = entries.filter((entry) => entry?.isDirectory)
    .map(async (entry) => ({ name: entry.name, files: await filesIn(entry), together: true }));
  send(files, await Promise.all(folders));
}

function field({ name, type }, place) {
  const known = Object.hasOwn(model.categories, name) ? model.categories[name] : [];
  const input = withProperties(type === "text" ? "textarea" : "input", { name, id: `field-${place}` });
  if (type === "text") input.rows = 5;
  input.setAttribute("list", `choices-${place}`);
  const choices = withProperties("datalist", { id: `choices-${place}` }, known.map((value) => make("option", value)));
  return make(type === "text" ? "label.wide" : "label", make("span.small", name), input, choices);
}

function setUpAsking() {
  $("purpose").textContent = model.summary.Purpose;
  $("fields").replaceChildren(...model.fields.map(field));
  $("form").hidden = !model.fields.length;
  $("form-buttons").hidden = model.takes_files;
  $("drop-title").textContent = model.takes_files ? "Drop files here" : "Or drop a sheet of cases";
  $("together-text").textContent = model.takes_files
    ? "The files are one case, such as a DICOM series" : "The sheet's rows are one case";
  $("limits").textContent = `Up to ${model.limits.megabytes} MB a case. The server keeps nothing that you send.`;
  $("assumption").textContent = model.assumption;
}

let filledIn = 0;
$("form").onsubmit = (event) => {
  event.preventDefault();
  if (!model.takes_files) answerAll([{ name: `Case ${++filledIn}`, row: formRow() }]);
};
$("files").onchange = ({ target }) => { send([...target.files]); target.value = ""; };
$("clear").onclick = () => { asking = asking.then(() => { $("answers").replaceChildren(); showAnswers(); }); };
document.ondragover = (event) => { event.preventDefault(); $("drop").classList.add("over"); };
document.ondragleave = () => $("drop").classList.remove("over");
document.ondrop = dropped;

// Labelling. The predictor learns in the background, while the next case of the queue is on show.

const pool = { queue: [], shown: null, labelled: 0, changes: 0, busy: false, refreshing: null };

function showCase(content, shown = null) {
  pool.shown = shown;
  $("case").replaceChildren(...content.filter(Boolean));
  $("choosing").hidden = $("skip").disabled = !shown;
}

async function showNext() {
  if (!pool.queue.length) {
    showCase([make("div.empty", make("p", "Choosing the next cases…"), make("progress"))]);
    await refresh();
  }
  if (!pool.queue.length) return showCase([make("p.empty", "No case is left to label. Thank you.")]);
  const { id, picture, values, likely } = await call("GET", `labelling/cases/${pool.queue[0]}`).catch((error) => {
    showCase([make("p.empty", "This case cannot be shown.")], pool.queue[0]);
    $("choosing").hidden = true;
    throw error;
  });
  const lines = Object.entries(values).map(([name, value]) =>
    make(String(value).length > 40 ? "div.wide" : "div", make("dt", name), make("dd", value === null ? "–" : number(value))));
  showCase([picture && withProperties("img", { src: picture, alt: "The case to label" }), make("dl", lines)], id);
  $("choices").replaceChildren(...likely.map((name, place) =>
    withProperties("button", { onclick: () => give(name) }, make("kbd", place + 1), make("span", name))));
}

function showCount(labelled) {
  $("labelled").textContent = pool.labelled = labelled;
  $("undo").disabled = !labelled;
}

function change(title, note, [first, now]) {
  return section(title, meter("At first", first, percent(first)), meter("Now", now, percent(now), "lead"), make("p.muted.small", note));
}

function refresh() {
  pool.refreshing ??= (async () => {
    $("progress").ariaBusy = true;
    for (let seen; seen !== pool.changes; ) {
      seen = pool.changes;
      const { queue, classes, labelled, cases, sheet, progress, problem } = await call("GET", "labelling");
      if (seen === pool.changes) {
        pool.queue = queue;
        showCount(labelled);
      }
      $("of-cases").textContent = `of ${counted(cases, "case")} labelled`;
      $("sheet").textContent = `Each label goes to ${sheet} at once. The answers under Ask use them too.`;
      $("classes").replaceChildren(...classes.map((name) => make("option", name)));
      say($("problem"), problem);
      $("progress").replaceChildren(...[
        progress.right ? change("Right on the cases you labelled", "Each is tested without its patient's labels. They are the hard ones.", progress.right)
          : !problem && make("p.muted.small", "Label a few cases to see the predictor change."),
        progress.clear && change("Cases with one clear answer", "In a sample of the pool, all other classes are ruled out.", progress.clear),
      ].filter(Boolean));
    }
  })().finally(() => { pool.refreshing = null; $("progress").ariaBusy = false; });
  return pool.refreshing;
}

// One action at a time, so that a second key press cannot land on a case that has not been seen.
async function act(action) {
  if (pool.busy) return;
  $("case").ariaBusy = pool.busy = true;
  say($("alert"));
  try {
    await action();
    pool.changes += 1;
    await showNext();
    refresh().catch((error) => say($("alert"), error.message));
  } catch (error) {
    say($("alert"), error.message);
  } finally {
    $("case").ariaBusy = pool.busy = false;
  }
}

function passOn(message) {
  pool.queue = pool.queue.filter((id) => id !== pool.shown);
  $("saved").textContent = message;
}

const give = (label) => act(async () => {
  passOn(`Saved as “${await call("PUT", `labelling/cases/${pool.shown}/label`, { label })}”.`);
  showCount(pool.labelled + 1);
  $("other").reset();
  $("other").elements.label.blur();
});
$("skip").onclick = () => act(async () => {
  await call("POST", `labelling/cases/${pool.shown}/skip`);
  passOn("Skipped.");
});
$("undo").onclick = () => act(async () => {
  const id = await call("POST", "labelling/undo");
  if (id) pool.queue.unshift(id);
  showCount(id ? pool.labelled - 1 : 0);
  $("saved").textContent = "The last label was taken back.";
});
$("other").onsubmit = (event) => { event.preventDefault(); give($("other").elements.label.value); };
document.onkeydown = ({ key, target, repeat, ctrlKey, metaKey, altKey }) => {
  if ($("view-label").hidden || target.matches("input") || repeat || ctrlKey || metaKey || altKey) return;
  const choice = $("choosing").hidden ? null : $("choices").children[Number(key) - 1];
  (choice ?? { u: $("undo"), s: $("skip") }[key.toLowerCase()])?.click();
};

// Views

function show(id) {
  for (const each of document.querySelectorAll("main > section, #starting")) each.hidden = each.id !== id;
  document.querySelector("nav").hidden = id === "locked";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = `view-${link.hash.slice(1)}` === id ? "page" : null;
}

async function route() {
  // The token travels after the "#", which a browser never sends, and it leaves the address at once.
  if (location.hash.startsWith("#token=")) {
    sessionStorage.token = decodeURIComponent(location.hash.slice("#token=".length));
    history.replaceState(null, "", location.pathname);
  }
  say($("alert"));
  if (!sessionStorage.token) return show("locked");
  try {
    if (!model) {
      model = await call("GET", "model");
      setUpAsking();
      $("summary").replaceChildren(...Object.entries(model.summary).flatMap(([title, text]) => [make("dt", title), make("dd", text)]));
      document.querySelector("nav [href='#label']").hidden = !model.labelling;
    }
  } catch (error) {
    $("starting").hidden = true;
    return say($("alert"), error.message);
  }
  const view = ["#about", ...(model.labelling ? ["#label"] : [])].includes(location.hash) ? location.hash.slice(1) : "ask";
  show(`view-${view}`);
  if (view === "label" && !pool.shown) act(async () => {});
}

$("unlock").onsubmit = (event) => {
  event.preventDefault();
  location.hash = `token=${$("unlock").elements.token.value.trim().split("#token=").at(-1)}`;
};
onhashchange = route;
route();

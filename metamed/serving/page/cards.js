// One answer as a card, on the screen Ask.

import { button, counted, fill, make, meter, number, percent, section, withProperties } from "./elements.js";

const MOST_LISTED = 12;
const chance = (value) => (value > 0.995 ? ">99%" : value < 0.005 ? "<1%" : percent(value));

function zoomable(...pictures) {
  const pair = withProperties("div.pair", { onclick: () => pair.classList.toggle("large") },
    pictures.map(([src, alt]) => withProperties("img", { src, alt })));
  return pair;
}

function reasons({ label, parts, picture, heat_map, error }) {
  if (error) return [make("p.muted.small", error)];
  const [raises, lowers] = label === "value" ? ["raises", "lowers"] : ["for", "against"];
  const most = Math.max(...parts.map((part) => Math.abs(part.weight)), 1e-9);
  const bars = parts.slice(0, 8).map(({ name, weight }) =>
    meter(name, Math.abs(weight) / most, weight > 0 ? raises : lowers, weight > 0 ? "for" : "against"));
  if (!heat_map) return bars.length ? bars : [make("p.muted.small", "No one part of this case changes the answer.")];
  return [
    zoomable([picture, "The case"], [heat_map, `The regions that speak for and against ${label}`]),
    make("p.muted.small", make("span.key.for", `${raises} ${label}`), make("span.key.against", `${lowers} it`)),
    ...bars,
  ];
}

/** An explanation takes long, so it is asked for apart. */
function why(askWhy) {
  const content = make("div.stack"), start = button("Show why", explain);
  async function explain() {
    fill(content, make("p.muted.small", "Working out why…"), make("progress"));
    try {
      const answer = await askWhy();
      fill(content, reasons(answer.explanation ?? answer));
    } catch (error) {
      fill(content, make("p.notice.bad", error.message), start);
    }
  }
  content.append(start);
  return { element: make("div", section("Why", content)), explain };
}

function notRuledOut(possible, classes) {
  if (possible.length === classes) {
    return section("Nothing is ruled out", make("p.small", `All ${counted(classes, "class", "classes")} remain possible.`));
  }
  const count = `${possible.length.toLocaleString("en")} of ${counted(classes, "class", "classes")} remain possible, too many to list.`;
  return section("Cannot be ruled out",
    possible.length > MOST_LISTED ? make("p.small", count) : make("div.chips", possible.map((name) => make("span", name))),
    make("p.muted.small", "For about 9 cases in 10, the right class is among them."));
}

function differential(ranking) {
  const signs = (style, title, names) => make("p.small", make(`span.key.${style}`, title), names.join("; ") || "none");
  return section("The likeliest, with the signs for and against each", make("ol.ranking", ranking.map((line, place) => make("li",
    meter(`${place + 1}. ${line.label}`, line.probability, chance(line.probability), !place && "lead"),
    signs("for", "For:", line.terms),
    signs("against", "Against:", line.against),
    line.look_for && make("p.small.muted", `Look for next: ${line.look_for}`)))));
}

function findings(answer, model) {
  const { possible, probabilities, ranking, low, high, file, prediction } = answer;
  const sizes = Object.entries(answer).filter(([name]) => /^(millilitres|pixels) of /.test(name));
  const isAnswer = (label) => (possible ? label === prediction : prediction.split("|").includes(label));
  return [
    ranking ? differential(ranking) : probabilities && section("How likely", probabilities.slice(0, 6).map(({ label, probability }) =>
      meter(label, probability, chance(probability), isAnswer(label) && "lead"))),
    possible && notRuledOut(possible, possible.length + answer.ruled_out),
    "low" in answer && section("Likely range, for 9 cases in 10",
      make("p", low === null ? "It had too few examples to say." : `${number(low)} to ${number(high)}`)),
    sizes.length > 0 && section("Sizes", sizes.map(([name, size]) => make("p", `${number(size)} ${name}`))),
    file && withProperties("a.button", { download: prediction, href: `data:application/octet-stream;base64,${file}` }, "Save the mask"),
    answer.unusual === false && section("Is it unusual?", make("p.small", "Nothing was noticed, though a disease that it does not know can go unseen.")),
  ];
}

function warning({ doubt }) {
  const cause = doubt || "It may be of none of the classes, or of another kind altogether.";
  return make("div.notice", make("h2", "This case is unusual"), make("p", `${cause} Do not rely on the predictor for it.`));
}

/** The card's `element`, and for an answer that is on show the function that `explain`s it. */
export function card(answer, remarks, model, askWhy) {
  const name = make("p.muted.small", answer.input, answer.patient && make("strong.patient", `Patient ${answer.patient}`));
  if (answer.error) return { element: make("article.card.answer", name, make("p.notice.bad", answer.error)) };
  const reason = model.explains && !answer.ranking ? why(askWhy) : {};
  const value = answer.file ? "Outlined" : number(answer.prediction);
  const result = [
    make("div", model.label_name !== "label" && model.label_name && !answer.file && make("h3", model.label_name), make("h2", answer.possible ? value : value.replaceAll("|", ", "))),
    make("div.halves", make("div", findings(answer, model)), reason.element,
      answer.outline && withProperties("img.outline", { src: answer.outline, alt: "The outline on the case" })),
  ];
  const notes = remarks.map((note) => make("p.notice.small", note));
  if (!answer.unusual) return { element: make("article.card.answer", name, notes, result), explain: reason.explain };
  const guess = make("details", make("summary", "Show its guess anyway"), make("div.guess", result));
  return { element: make("article.card.answer.unusual", name, warning(answer), notes, guess) };
}

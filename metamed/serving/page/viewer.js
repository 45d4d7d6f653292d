// Looking at a case on the screen Label: frames to scroll through and zoom, or a recording's leads.

import { button, fill, make, number, say, withProperties } from "./elements.js";
import { call } from "./server.js";

const MOST_ZOOM = 16, FIRST_SECONDS = 10;

/** Wraps `draw` so that one call runs at a time, and the last one is never dropped. Dragging a slider makes many. */
function latest(draw, problem) {
  let running = false, wanted = false;
  return async () => {
    wanted = true;
    if (running) return;
    for (running = true; wanted; ) {
      wanted = false;
      await draw().then(() => say(problem), (error) => say(problem, error.message));
    }
    running = false;
  };
}

const zoomButtons = (zoom) => [button("−", () => zoom(1 / 2), { ariaLabel: "Zoom out" }), button("+", () => zoom(2), { ariaLabel: "Zoom in" })];

async function frames(id, { frames: count, first }) {
  const picture = withProperties("img", { alt: "The case to label", draggable: false }), screen = make("div.screen", picture);
  const slider = withProperties("input", { type: "range", ariaLabel: "Frame", max: count - 1, hidden: count < 2 });
  const position = make("span.small.muted"), problem = make("p.notice.bad");
  let zoom = 1;

  async function draw() {
    const frame = slider.valueAsNumber;
    picture.src = await call("GET", `labelling/cases/${id}/frames/${frame}`);
    await picture.decode();
    position.textContent = count > 1 ? `${frame + 1} of ${count}` : "";
  }

  function zoomBy(factor) {
    const before = zoom, { scrollLeft, scrollTop, clientWidth, clientHeight } = screen;
    zoom = Math.min(MOST_ZOOM, Math.max(1, zoom * factor));
    picture.style.width = picture.style.height = `${100 * zoom}%`;
    const keepingMiddle = (offset, size) => (offset + size / 2) * zoom / before - size / 2;
    screen.scrollTo(keepingMiddle(scrollLeft, clientWidth), keepingMiddle(scrollTop, clientHeight));
  }

  slider.value = first;
  slider.oninput = latest(draw, problem);
  screen.onpointermove = ({ buttons, pointerType, movementX, movementY }) => {
    if (buttons && pointerType === "mouse") screen.scrollBy(-movementX, -movementY);
  };
  screen.onwheel = (event) => {
    if (count < 2 || !event.deltaY) return;
    event.preventDefault();
    slider.valueAsNumber += Math.sign(event.deltaY);
    slider.oninput();
  };
  say(problem);
  await draw();
  return make("div.stack", screen, problem, make("div.inline.controls", slider, position, zoomButtons(zoomBy)));
}

// Recordings

const WIDTH = 760, LEFT = 52, TOP = 20;

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** About `count` round numbers from `low` to `high`. */
function ticks(low, high, count) {
  const power = 10 ** Math.floor(Math.log10((high - low) / count));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= (high - low) / count);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step + 1e-9) - first + 1 }, (_, place) => +((first + place) * step).toPrecision(10));
}

function lead(values, title, top, height) {
  const known = values.filter((value) => value !== null), heading = shape("text", { x: LEFT + 4, y: top + 13, class: "lead-name" }, title);
  if (!known.length) return [heading];
  const [least, most] = [Math.min(...known), Math.max(...known)], margin = 0.1 * (most - least) || 1;
  const [low, high] = [least - margin, most + 2 * margin];
  const y = (value) => top + height * (high - value) / (high - low), x = (place) => LEFT + (WIDTH - LEFT) * place / values.length;
  const steps = values.map((value, place) =>
    (value === null ? "" : `${(values[place - 1] ?? null) === null ? "M" : "L"}${x(place).toFixed(1)} ${y(value).toFixed(1)}`));
  return [
    ...ticks(least - margin / 2, most + margin, 4).flatMap((value) => [
      shape("line", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
      shape("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, number(value)),
    ]),
    shape("path", { d: steps.join("") }),
    heading,
  ];
}

async function recording(id, { leads, units, seconds: length }) {
  const screen = make("div.paper"), position = make("span.small.muted"), problem = make("p.notice.bad");
  const slider = withProperties("input", { type: "range", ariaLabel: "Time", step: "any" });
  const band = Math.max(80, 320 / leads.length), height = TOP + band * leads.length;
  let seconds = Math.min(FIRST_SECONDS, length);

  async function draw() {
    const [start, span] = [slider.valueAsNumber, seconds];
    const traces = await call("GET", `labelling/cases/${id}/traces?start=${start}&seconds=${span}`);
    const times = ticks(start, start + span, 10).flatMap((time) => {
      const x = LEFT + (WIDTH - LEFT) * (time - start) / span;
      return [shape("line", { x1: x, x2: x, y1: TOP, y2: height }), shape("text", { x, y: 13, "text-anchor": "middle" }, `${time} s`)];
    });
    const title = (place) => `${leads[place]}${units[place] ? ` (${units[place]})` : ""}`;
    const lines = traces.flatMap((values, place) => lead(values, title(place), TOP + band * place, band));
    fill(screen, shape("svg", { viewBox: `0 0 ${WIDTH + 24} ${height}`, role: "img", "aria-label": "The recording" }, ...times, ...lines));
    position.textContent = `${+start.toFixed(1)} to ${+(start + span).toFixed(1)} s of ${+length.toFixed(1)}`;
  }

  function moveTo(start) {
    slider.max = length - seconds;
    slider.valueAsNumber = start;
    slider.oninput();
  }

  function zoomBy(factor) {
    const middle = slider.valueAsNumber + seconds / 2;
    seconds = Math.min(length, Math.max(0.25, seconds / factor));
    moveTo(middle - seconds / 2);
  }

  Object.assign(slider, { max: length - seconds, value: 0, oninput: latest(draw, problem) });
  const turn = (text, ariaLabel, pages) => button(text, () => moveTo(slider.valueAsNumber + pages * seconds), { ariaLabel });
  say(problem);
  await draw();
  const controls = make("div.inline.controls", turn("‹", "Earlier", -1), slider, turn("›", "Later", 1), position, zoomButtons(zoomBy));
  return make("div.stack", screen, problem, controls);
}

/** The element that shows a case, once its first part is there to be seen. */
export const viewer = (id, view) => (view.leads ? recording : frames)(id, view);

// The clinician's page: the token, and which screen is shown.

import { setUpAsking } from "./ask.js";
import { $, fill, make, say } from "./elements.js";
import { openLabelling } from "./label.js";
import { call, server } from "./server.js";

let model;

function show(id) {
  for (const each of document.querySelectorAll("main > section, #starting")) each.hidden = each.id !== id;
  document.querySelector("nav").hidden = id === "locked";
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = `view-${link.hash.slice(1)}` === id ? "page" : null;
}

function setUp() {
  server.instance = model.instance;
  setUpAsking(model);
  fill($("summary"), Object.entries(model.summary).flatMap(([title, text]) => [make("dt", title), make("dd", text)]));
  document.querySelector("nav [href='#label']").hidden = !model.labelling;
  if (sessionStorage.restarted) say($("alert"), "The server was restarted, and may have another predictor. The page was cleared.");
  delete sessionStorage.restarted;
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
    const found = await call("GET", "model"); // Asked every time, since that is how a restart is noticed.
    if (!model) {
      model = found;
      setUp();
    }
  } catch (error) {
    $("starting").hidden = true;
    return say($("alert"), error.message);
  }
  const view = ["#about", ...(model.labelling ? ["#label"] : [])].includes(location.hash) ? location.hash.slice(1) : "ask";
  show(`view-${view}`);
  if (view === "label") openLabelling();
}

server.onLocked = () => show("locked");
server.onRestarted = () => {
  sessionStorage.restarted = true;
  location.reload();
};
$("unlock").onsubmit = (event) => {
  event.preventDefault();
  location.hash = `token=${$("unlock").elements.token.value.trim().split("#token=").at(-1)}`;
};
onhashchange = route;
onfocus = () => model && call("GET", "model").catch(() => {}); // A failure is told when something is next asked.
route();

// What a served page does that a saved one does not: it reloads in place, opens the break of a link, and sends answers.
"use strict";
const RELOAD_MS = 60000;
// A reload would close a phone's keyboard, so it waits for a pause.
const TYPING_MS = 15000;
// A proxy may serve the page under any path, with or without a last slash.
const home = location.pathname.replace(/\/?$/, "/");
const passName = "streamdrift pass " + home;
const byId = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];
let typed = 0, reloads = 0, loaded = new Date(), unconfirmed = {}, pass = null;

function say(words, tone) {
  byId("said").className = tone;
  byId("words").textContent = words;
  byId("said").hidden = !words;
}

// A browser that refuses storage keeps the pass for as long as the page.
function keepPass(given) {
  pass = given;
  try { given ? localStorage.setItem(passName, given) : localStorage.removeItem(passName); } catch {}
  showPass();
}

function showPass() {
  try { pass = localStorage.getItem(passName) ?? pass; } catch {}
  if (byId("signed-in")) byId("signed-in").hidden = !pass;
}

function followLink(arriving) {
  const id = location.hash.slice(1), linked = byId(id);
  all(".linked").forEach((each) => each.classList.remove("linked"));
  if (linked && /^(break-|incident|answer-)/.test(id)) (linked.closest("summary")?.parentNode ?? linked).classList.add("linked");
  if (!arriving || byId("monitors")) return;
  if (linked) {
    for (let node = linked; node; node = node.parentNode) if (node.localName === "details") node.open = true;
    linked.scrollIntoView();
  } else if (/^break-\w{1,32}$/.test(id)) {
    say(`This monitor does not know break ${id.slice(6, 14)}. It may be old, or another replica's name for a break ` +
      "that is shown here.", "warn");
  } else if (id === "incident") {
    say("This monitor has no incident.", "warn");
  }
}

// Names that hold in the next page too.
const foldName = (fold) => fold.id || fold.firstElementChild.id ||
  [fold.parentNode.closest("details")?.firstElementChild.id, fold.closest("section")?.id, fold.firstElementChild.textContent].join();
const fieldName = (field) => field.form.id + " " + field.name;

async function reload() {
  const turn = ++reloads;
  let fresh;
  try {
    const reply = await fetch(location.href, {signal: AbortSignal.timeout(RELOAD_MS)});
    fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  } catch {}
  if (turn !== reloads) return;
  byId("stale").hidden = Boolean(fresh?.getElementById("page"));
  byId("stale").textContent = `The monitor does not answer. This is the page of ${loaded.toLocaleString()}.`;
  if (!byId("stale").hidden) return;
  loaded = new Date();
  document.title = fresh.title;
  replacePage(fresh.getElementById("page"));
}

function replacePage(page) {
  const folds = new Map(all("#page details").map((fold) => [foldName(fold), fold.open]));
  const fields = new Map(all("#page form [name]").map((field) => [fieldName(field), field]));
  const focused = document.activeElement, starting = Boolean(byId("monitors"));
  const top = document.querySelector(".linked")?.getBoundingClientRect().top, scrolled = scrollY;
  byId("page").replaceWith(page);
  for (const fold of all("#page details")) fold.open = folds.get(foldName(fold)) ?? fold.open;
  for (const field of all("#page form [name]")) {
    const name = fieldName(field);
    // The field itself is kept, since a half-typed time has no value to copy.
    if (fields.has(name)) field.replaceWith(fields.get(name));
    fields.delete(name);
  }
  focused.focus({preventScroll: true});
  const lost = [...fields.values()].find((field) => field.name === "note" && field.value);
  if (lost) say(`What you were answering has ended meanwhile. Your note was: ${lost.value}`, "warn");
  showPass();
  scrollTo(0, scrolled);
  // A monitor that was starting had no break to link to.
  followLink(starting);
  // A break that closes moves down the page. Whoever was looking at it goes along.
  const linked = document.querySelector(".linked");
  if (linked && Math.abs(top) < innerHeight) scrollBy(0, linked.getBoundingClientRect().top - top);
}

async function post(path, body, headers) {
  let reply;
  try {
    reply = await fetch(location.origin + home + path, {method: "POST", body, headers});
    return {status: reply.status, ...await reply.json()};
  } catch {
    return {error: `The monitor did not answer${reply ? ` (HTTP ${reply.status})` : ""}. It is safe to try again.`};
  }
}

// Whether the dialog ended with a pass.
function signIn() {
  const dialog = byId("sign-in");
  keepPass(null);
  byId("refused").textContent = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    byId("token").value = "";
    resolve(Boolean(pass));
  }, {once: true}));
}

async function answer(button) {
  const fields = JSON.parse(button.dataset.answer), form = button.form;
  const inputs = button.dataset.with.split(" ").map((name) => form.elements[name]).filter(Boolean);
  // A half-typed time reads as empty, which would mean now.
  if (!inputs.every((input) => input.reportValidity())) return;
  for (const input of inputs) if (input.value) fields[input.name] = input.type === "number" ? Number(input.value) : input.value;
  // The same answer, sent again, has the same id, so it is taken once even if only the reply was lost.
  const id = unconfirmed[JSON.stringify(fields)] ??= [...crypto.getRandomValues(new Uint8Array(8))]
    .map((byte) => byte.toString(16).padStart(2, "0")).join("");
  const send = () => {
    say("Waiting for the monitor…", "warn");
    return post("answers?" + new URLSearchParams({monitor: byId("page").dataset.monitor}), JSON.stringify({...fields, id}),
      {"Content-Type": "application/json", "Streamdrift-Pass": pass});
  };
  button.disabled = true;
  showPass();
  let reply = pass ? await send() : {status: 401};
  if (reply.status === 401) {
    say("", "");
    reply = await signIn() ? await send() : {error: "Nothing was changed, since answers need the token."};
  }
  if (reply.events) {
    unconfirmed = {};
    byId(form.id)?.reset();
    say(button.dataset.done, "good");
    await reload();
    if (form.closest(".linked")) followLink(true);
  } else {
    say(reply.error ?? "The reply was not a monitor's.", "bad");
  }
  button.disabled = false;
}

addEventListener("click", ({target}) => {
  if (target.dataset?.answer) answer(target);
  if (target.id === "dismiss") say("", "");
  if (target.id === "cancel") byId("sign-in").close();
  if (target.id === "sign-out") keepPass(null);
});
// Enter in a note presses no button, since a form has several and an accepted break cannot be opened again.
addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!event.target.contains(byId("token"))) return;
  const reply = await post("sign-in", byId("token").value.trim());
  byId("refused").textContent = reply.error ?? "";
  if (!reply.pass) return byId("token").select();
  keepPass(reply.pass);
  byId("sign-in").close();
});
for (const kind of ["input", "focusin"]) addEventListener(kind, ({target}) => { if (target.name) typed = Date.now(); });
addEventListener("hashchange", () => followLink(true));
// A phone stops the timers of a page that is out of sight.
document.addEventListener("visibilitychange", reloadIfDue);
setInterval(reloadIfDue, RELOAD_MS);

function reloadIfDue() {
  const busy = Date.now() - typed < TYPING_MS || document.querySelector("#page button:disabled");
  if (!document.hidden && !busy) reload();
}

showPass();
followLink(true);

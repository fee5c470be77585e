// Conveniences only: every page works without this file.
"use strict";

const root = document.documentElement;

// Set before the page is drawn, so that the other theme never flashes.
const savedTheme = document.cookie.match(/(?:^|; )failgraph_theme=(light|dark)/);
if (savedTheme) root.dataset.theme = savedTheme[1];

function switchTheme() {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  document.cookie = `failgraph_theme=${root.dataset.theme}; path=/; max-age=31536000; samesite=lax`;
}

function moveBetweenRows(direction) {
  const rows = [...document.querySelectorAll("[data-row]")].filter((row) => row.checkVisibility());
  const current = rows.indexOf(document.activeElement);
  const inView = rows.find((row) => row.getBoundingClientRect().top >= 0);
  (current < 0 ? inView : rows[current + direction])?.focus();
}

const shortcuts = new Map([
  ["/", () => document.querySelector("input[type=search]")?.focus()],
  ["j", () => moveBetweenRows(1)],
  ["k", () => moveBetweenRows(-1)],
]);

document.addEventListener("keydown", (event) => {
  const command = event.ctrlKey || event.metaKey;
  if (command && event.key === "Enter" && event.target.matches("textarea")) event.target.form.requestSubmit();
  if (command || event.altKey || event.target.matches("input, textarea, select")) return;
  const key = event.key.toLowerCase();
  if (shortcuts.has(key)) {
    event.preventDefault();
    shortcuts.get(key)();
  } else if (!event.repeat) {
    // A key that is held down must not answer for run after run.
    // A row's key acts only on the row that has the focus.
    const buttons = [...document.querySelectorAll(`[data-key="${CSS.escape(key)}"]`)];
    buttons.find((button) => (button.closest("tr") ?? document).contains(document.activeElement))?.click();
  }
});

// Once an answer is on its way, this page's Undo names the answer before it. So the buttons wait for the next page.
document.addEventListener("submit", (event) => {
  const answers = event.target.closest(".answers");
  if (answers?.ariaBusy === "true") event.preventDefault();
  else if (answers) answers.ariaBusy = "true";
});

// Files may be dropped anywhere on the page, and the zone lights up.
function acceptDrops(zone, take) {
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.add("dragging");
  });
  document.addEventListener("dragleave", () => zone.classList.remove("dragging"));
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    zone.classList.remove("dragging");
    take(event.dataTransfer);
  });
}

// The clipboard is closed to a page on plain HTTP, which leaves the text selected for Ctrl+C.
async function copyTextBefore(button) {
  const label = button.textContent;
  getSelection().selectAllChildren(button.previousElementSibling);
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(button.previousElementSibling.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = label), 1500);
}

async function fetchPart(address, id, options) {
  const html = await fetch(address, options).then((response) => response.text()).catch(() => "");
  return new DOMParser().parseFromString(html, "text/html").getElementById(id);
}

// A slow part has a page of its own. Its place holds a link there, until the part with its id is fetched.
async function loadSlowParts() {
  const places = [...document.querySelectorAll("[data-load]")];
  places.forEach((place) => (place.ariaBusy = "true"));
  for (const place of places) {
    const part = await fetchPart(place.dataset.load, place.id);
    place.ariaBusy = "false";
    if (part) place.replaceWith(part);
  }
}

// An ask reads one round a request, and its answer says whether to go on. Leaving the page stops it.
async function keepReading() {
  const address = document.getElementById("findings")?.dataset.address;
  if (address) history.replaceState(null, "", address + location.hash);
  let form;
  while ((form = document.querySelector("[data-repeat]")?.closest("form"))) {
    const button = form.querySelector("button");
    button.hidden = true;
    const findings = await fetchPart(form.action, "findings", { method: "POST", body: new URLSearchParams(new FormData(form)) });
    button.hidden = false;
    if (!findings) return;
    const focused = document.activeElement.id;
    document.getElementById("findings").replaceWith(findings);
    document.getElementById(focused)?.focus({ preventScroll: true });
  }
}

const MOST_ADDRESS_BYTES = 8000;

function sizeOf(form) {
  const data = new FormData(form);
  if (form.enctype === "multipart/form-data") return new Blob([...data.values()]).size;
  return new URLSearchParams(data).toString().length;
}

// The server would refuse these unread, and so could not hand back what was typed.
document.addEventListener("submit", (event) => {
  const form = event.target;
  const most = Number(form.dataset.mostBytes ?? MOST_ADDRESS_BYTES);
  if (sizeOf(form) <= most) return;
  event.preventDefault();
  const refusal = form.querySelector("[role=alert]") ?? document.createElement("p");
  const limit = most < 2 ** 20 ? `${most / 1000} kB` : `${most / 2 ** 20} MB`;
  Object.assign(refusal, { className: "notice bad", role: "alert", tabIndex: -1 });
  refusal.textContent = `This form can send at most ${limit}, so nothing was sent.`;
  form.prepend(refusal);
  refusal.focus();
});

// Back may bring a page out of memory, with the state and the notice that it had. A form's answer stays.
window.addEventListener("pageshow", (event) => {
  if (event.persisted && document.body.dataset.method === "GET") location.reload();
  if (event.persisted) document.querySelector(".answers")?.removeAttribute("aria-busy");
});

document.addEventListener("DOMContentLoaded", () => {
  const toggle = document.getElementById("theme");
  toggle.hidden = false;
  toggle.addEventListener("click", switchTheme);
  for (const input of document.querySelectorAll("[data-drop] [type=file]")) {
    acceptDrops(input.form, ({ files }) => Object.assign(input, { files }).form.requestSubmit());
  }
  loadSlowParts();
  keepReading();
  for (const button of document.querySelectorAll("[data-copy]")) {
    button.hidden = false;
    button.addEventListener("click", () => copyTextBefore(button));
  }
});

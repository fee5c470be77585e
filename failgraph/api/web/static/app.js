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
  ["c", () => document.querySelector("[data-key=c]")?.click()],
]);

document.addEventListener("keydown", (event) => {
  const command = event.ctrlKey || event.metaKey;
  if (command && event.key === "Enter" && event.target.matches("textarea")) event.target.form.requestSubmit();
  if (command || event.altKey || event.target.matches("input, textarea, select")) return;
  if (shortcuts.has(event.key)) {
    event.preventDefault();
    shortcuts.get(event.key)();
  }
});

function acceptDrops(zone) {
  const input = zone.querySelector("input[type=file]");
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.add("dragging");
  });
  document.addEventListener("dragleave", () => zone.classList.remove("dragging"));
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    input.files = event.dataTransfer.files;
    input.form.requestSubmit();
  });
}

document.addEventListener("DOMContentLoaded", () => {
  const toggle = document.getElementById("theme");
  toggle.hidden = false;
  toggle.addEventListener("click", switchTheme);
  document.querySelectorAll("[data-drop]").forEach(acceptDrops);
});

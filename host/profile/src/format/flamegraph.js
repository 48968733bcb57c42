"use strict";
const byId = (id) => document.getElementById(id);
const number = (element, name) => Number(element.getAttribute("data-" + name));
const chart = byId("frames");
const [left, width, glyph, padding] = ["left", "width", "glyph", "padding"].map((name) => number(chart, name));
const frames = [...chart.children].map((group) => ({
  group,
  name: group.getAttribute("data-name"),
  long: group.getAttribute("data-long"),
  short: group.getAttribute("data-short"),
  start: number(group, "start"),
  size: number(group, "size"),
  depth: number(group, "depth"),
  box: group.querySelector("rect"),
  label: group.querySelector("text"),
}));
const [root] = frames;
const hint = byId("details").textContent;

function fit(frame, pixels) {
  const room = Math.floor((pixels - 2 * padding) / glyph);
  const whole = [frame.long, frame.short].find((name) => [...name].length <= room);
  return whole ?? (room < 3 ? "" : [...frame.short].slice(0, room - 1).join("") + "\u2026");
}

function zoom(focus) {
  const scale = width / focus.size;
  for (const frame of frames) {
    const start = Math.max(frame.start, focus.start);
    const end = Math.min(frame.start + frame.size, focus.start + focus.size);
    frame.group.classList.toggle("hidden", end <= start);
    frame.group.classList.toggle("outer", frame.depth < focus.depth);
    if (end <= start) continue;
    const x = left + (start - focus.start) * scale;
    const pixels = (end - start) * scale;
    frame.box.setAttribute("x", x);
    frame.box.setAttribute("width", pixels);
    frame.label.setAttribute("x", x + padding);
    frame.label.textContent = fit(frame, pixels);
  }
  byId("reset").classList.toggle("hidden", focus === root);
}

function search(term) {
  let matches = (name) => name.includes(term);
  try {
    const pattern = new RegExp(term, term === term.toLowerCase() ? "i" : "");
    matches = (name) => name.includes(term) || pattern.test(name);
  } catch {
    // Names are full of brackets, so a bad pattern is taken as plain text.
  }
  // Frames come in order of their start, so a nested match is not counted twice.
  let covered = 0;
  let end = 0;
  for (const frame of frames) {
    const found = term !== "" && frame !== root && matches(frame.name);
    frame.group.classList.toggle("found", found);
    if (found && frame.start >= end) {
      covered += frame.size;
      end = frame.start + frame.size;
    }
  }
  const share = ((100 * covered) / root.size).toFixed(2);
  byId("search").textContent = term ? `${term}: ${share}%` : "Search";
}

function ask() {
  const term = prompt("Highlight functions that match (text or a regular expression):");
  if (term !== null) search(term);
}

for (const frame of frames) {
  const details = frame.group.querySelector("title").textContent;
  frame.group.addEventListener("click", () => zoom(frame));
  frame.group.addEventListener("mouseenter", () => (byId("details").textContent = details));
  frame.group.addEventListener("mouseleave", () => (byId("details").textContent = hint));
}
byId("reset").addEventListener("click", () => zoom(root));
byId("search").addEventListener("click", ask);
window.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    search("");
    zoom(root);
  } else if (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey))) {
    event.preventDefault();
    ask();
  }
});

const query = new URLSearchParams(location.search);
search(query.get("search") ?? "");
zoom(frames.find((frame) => frame.name === query.get("zoom")) ?? root);

"use strict";

function setOpen(layer, open) {
  layer.querySelector(".detail").hidden = !open;
  layer.querySelector(".name button").setAttribute("aria-expanded", open);
}

function sortBy(heading) {
  const table = heading.closest("table");
  const numeric = heading.classList.contains("number");
  const before = heading.getAttribute("aria-sort");
  // The largest figures are the ones to look at, so measures start from the top.
  const descending = before ? before === "ascending" : numeric && heading.cellIndex > 0;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const cell = (layer) => layer.rows[0].cells[heading.cellIndex];
  const compare = numeric
    ? (a, b) => cell(a).dataset.value - cell(b).dataset.value
    : (a, b) => cell(a).textContent.localeCompare(cell(b).textContent, "en", { numeric: true });
  table.append(...[...table.tBodies].sort((a, b) => (descending ? compare(b, a) : compare(a, b))));
}

// The hover is ours and not the library's, whose labels neither wrap nor leave their chart.
const tooltip = document.getElementById("tooltip");
const POINTER_GAP = 14;
const pointer = { x: 0, y: 0 };

function placeTooltip() {
  const { width, height } = tooltip.getBoundingClientRect();
  const { clientWidth, clientHeight } = document.documentElement;
  const below = pointer.y + POINTER_GAP;
  const top = below + height <= clientHeight ? below : pointer.y - POINTER_GAP - height;
  tooltip.style.left = `${Math.max(Math.min(pointer.x + POINTER_GAP, clientWidth - width - 4), 0)}px`;
  tooltip.style.top = `${Math.max(top, 0)}px`;
}

// Each entry is a heading, which may be empty, and the text below it.
function showTooltip(entries) {
  const element = (tag, text) => Object.assign(document.createElement(tag), { textContent: text });
  const lines = entries.flatMap(([heading, text]) => [element("b", heading), element("p", text)]);
  tooltip.replaceChildren(...lines);
  tooltip.hidden = entries.length === 0;
  placeTooltip();
}

const layerRow = (number) => document.getElementById(`layer-${number}`);
const layerName = (number) => layerRow(number)?.querySelector(".name").textContent.trim() ?? "";
const layerTitle = (number) => (number === null ? "" : `${number}  ${layerName(number)}`);

function openLayer(number) {
  const layer = layerRow(number);
  if (!layer) return;
  if (layer.querySelector(".detail")) setOpen(layer, true);
  showTooltip([]);
  layer.scrollIntoView();
}

// Layers of one shape share a point, and others lie too near to pick apart.
const SAME_POINT_PIXELS = 4;
const MOST_NAMED_IN_FULL = 8;

function pointsUnder(chart, hovered) {
  if (hovered.data.mode !== "markers") return [hovered.customdata];
  const pixels = (x, y) => [hovered.xaxis.d2p(x), hovered.yaxis.d2p(y)];
  const [left, top] = pixels(hovered.x, hovered.y);
  const shown = chart.data.filter((trace) => trace.customdata && trace.visible !== "legendonly");
  const near = shown.flatMap((trace) =>
    trace.customdata.filter((_, index) => {
      const [x, y] = pixels(trace.x[index], trace.y[index]);
      return Math.hypot(x - left, y - top) <= SAME_POINT_PIXELS;
    }),
  );
  return near.sort(([a], [b]) => a - b);
}

// For points that are no layers: the hovered one in full, and the first line of those beside it.
function describeOthers(own, points) {
  const others = points.filter(([, text]) => text !== own).map(([, text]) => text.split("\n")[0]);
  const hidden = others.splice(MOST_NAMED_IN_FULL).length;
  if (hidden) others.push(`and ${hidden} more`);
  return [["", own], ...(others.length ? [["Also here", others.join("\n")]] : [])];
}

// Layers with the same figures share a line.
function describe(chart, hovered, figure) {
  const points = pointsUnder(chart, hovered);
  if (hovered.customdata[0] === null) return describeOthers(hovered.customdata[1], points);
  const isCrowded = points.length > MOST_NAMED_IN_FULL;
  const name = (number) => (isCrowded ? `${number}\u00a0${figure.labels[number]}` : layerTitle(number));
  const names = new Map();
  for (const [number, text] of points) names.set(text, [...(names.get(text) ?? []), name(number)]);
  return [...names].map(([text, own]) => [own.join(isCrowded ? ", " : "\n"), text]);
}

const PLOT_OPTIONS = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  // An explicit list, since the library's default has a button that uploads the chart.
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "resetScale2d"]],
};
const plotOptions = (id) => ({ ...PLOT_OPTIONS, toImageButtonOptions: { format: "svg", filename: id } });

async function drawChart(id, figure) {
  const chart = await Plotly.newPlot(id, figure.data, figure.layout, plotOptions(id));
  chart.on("plotly_hover", ({ points }) => showTooltip(describe(chart, points[0], figure)));
  chart.on("plotly_unhover", () => showTooltip([]));
  chart.on("plotly_click", ({ points }) => openLayer(points[0].customdata[0]));
  return chart;
}

// A page's own script adds the charts that need more than `drawChart`, by their ids.
const drawers = {};

async function drawAll() {
  const figures = Object.entries(JSON.parse(document.getElementById("figures").textContent));
  await Promise.all(figures.map(([id, figure]) => (drawers[id] ?? drawChart)(id, figure)));
  document.body.dataset.drawn = "";
}

const follow = (event) => {
  Object.assign(pointer, { x: event.clientX, y: event.clientY });
  if (!tooltip.hidden) placeTooltip();
};
document.addEventListener("mousemove", follow, { capture: true });
document.addEventListener("scroll", () => showTooltip([]));
for (const button of document.querySelectorAll(".sortable th button")) {
  button.parentElement.addEventListener("click", () => sortBy(button.parentElement));
}
for (const row of document.querySelectorAll(".opens")) {
  row.addEventListener("click", () => setOpen(row.parentElement, row.nextElementSibling.hidden));
}

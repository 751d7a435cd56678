// The timeline: its lanes, the labels of the bars in view, and what lies under the pointer.

const BAR_PIXELS = 24;
const LABEL_SIZE = 11;
const LABEL_MARGIN = 8;
const DOUBLE_CLICK_MS = 300;
const [HOST_LANE, LAYER_LANE] = [0, 1];

const escaped = (text) => text.replace(/[&<>]/g, (sign) => `&#${sign.charCodeAt(0)};`);

// One thick broken line for each colour draws far faster than a bar for each span.
function barTraces(lanes, colors) {
  return Object.entries(colors).map(([kind, color]) => {
    const bars = lanes.flatMap((lane) => lane.filter((span) => span.kind === kind));
    return {
      mode: "lines",
      x: bars.flatMap((span) => [span.start, span.stop, null]),
      y: bars.flatMap((span) => [span.row, span.row, null]),
      line: { color, width: BAR_PIXELS, simplify: false },
      showlegend: false,
    };
  });
}

// The spans of a lane follow each other, so a binary search finds the one that holds a time.
function spanAt(lane, time) {
  let [low, high] = [0, lane.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (lane[middle].stop <= time) low = middle + 1;
    else high = middle;
  }
  return lane[low]?.start <= time ? lane[low] : undefined;
}

function labelsInView(lanes, names, [from, to], pixels, font) {
  const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font });
  const labels = { x: [], y: [], text: [], colors: [] };
  for (const span of lanes.flat()) {
    const [start, stop] = [Math.max(span.start, from), Math.min(span.stop, to)];
    const room = ((stop - start) / (to - from)) * pixels - LABEL_MARGIN;
    if (span.kind === "gap" || room < LABEL_SIZE) continue;
    const named = names[span.layer].map((name) => `${span.label || span.layer}: ${name}`);
    const fits = (text) => ruler.measureText(text).width <= room;
    const text = [...named, span.label || `${span.layer}`].find(fits);
    if (text === undefined) continue;
    labels.x.push((start + stop) / 2);
    labels.y.push(span.row);
    labels.text.push(escaped(text));
    labels.colors.push(span.kind === "odd" ? "black" : "white");
  }
  return labels;
}

function idleEntry(lanes, row, time) {
  const host = spanAt(lanes[HOST_LANE], time);
  if (host?.kind === "host") return [layerTitle(host.layer), "Idle while the host runs this layer"];
  if (host) return ["", "Idle while the host starts the accelerator"];
  return ["", row === HOST_LANE ? "Waiting for the accelerator" : "Idle: its part of this launch is done"];
}

function liveEntry(pads, time) {
  const live = (pad) => pad.y[pad.x.findLastIndex((x) => x <= time)] ?? 0;
  const lines = pads.map((pad) => `${(100 * live(pad)).toFixed(1)}% of ${pad.name}`);
  return ["Live data", lines.join("\n")];
}

drawers.timeline = async (id, figure) => {
  const lanes = figure.lanes.map((lane, row) =>
    lane.map(([start, stop, layer, kind, label, detail]) => ({ row, start, stop, layer, kind, label, detail })),
  );
  const pads = figure.data;
  const text = { mode: "text", x: [], y: [], textfont: { size: LABEL_SIZE }, showlegend: false };
  const traces = [...pads, ...barTraces(lanes, figure.colors), text];
  const chart = await Plotly.newPlot(id, traces, figure.layout, plotOptions(id));
  const area = (subplot) => chart.querySelector(`.nsewdrag[data-subplot="${subplot}"]`);

  const label = () => {
    const pixels = area("xy").getBoundingClientRect().width;
    const { xaxis, font } = chart.layout;
    const labelFont = `${LABEL_SIZE}px ${font.family}`;
    const { x, y, text, colors } = labelsInView(lanes, figure.labels, xaxis.range, pixels, labelFont);
    const update = { x: [x], y: [y], text: [text], "textfont.color": [colors] };
    return Plotly.restyle(chart, update, traces.length - 1);
  };
  chart.on("plotly_relayout", label);

  const locate = (event) => {
    const box = area("xy").getBoundingClientRect();
    const [from, to] = chart.layout.xaxis.range;
    const time = from + ((event.clientX - box.left) / box.width) * (to - from);
    const row = Math.floor(((event.clientY - box.top) / box.height) * lanes.length);
    const span = event.target === area("xy") && lanes[row] ? spanAt(lanes[row], time) : undefined;
    return { time, row, span };
  };
  chart.addEventListener("mousemove", (event) => {
    const { time, row, span } = locate(event);
    if (span) showTooltip([[layerTitle(span.layer), span.detail]]);
    else if (event.target === area("xy")) showTooltip([idleEntry(lanes, row, time)]);
    else showTooltip(event.target === area("xy2") ? [liveEntry(pads, time)] : []);
  });
  chart.addEventListener("mouseleave", () => showTooltip([]));

  // A click waits to see whether it is half of the double click that resets the zoom.
  let opening;
  chart.addEventListener("click", (event) => {
    const { span } = locate(event);
    const isSecond = opening !== undefined;
    clearTimeout(opening);
    opening = setTimeout(() => {
      opening = undefined;
      if (span && !isSecond) openLayer(span.layer);
    }, DOUBLE_CLICK_MS);
  });

  for (const button of document.querySelectorAll("[data-timeline]")) {
    button.addEventListener("click", () => {
      const number = Number(button.dataset.timeline);
      const own = [...lanes[HOST_LANE], ...lanes[LAYER_LANE]].filter((span) => span.layer === number);
      const start = Math.min(...own.map((span) => span.start));
      const stop = Math.max(...own.map((span) => span.stop));
      const margin = Math.max((stop - start) / 4, 1);
      Plotly.relayout(chart, { "xaxis.range": [start - margin, stop + margin] });
      chart.parentElement.scrollIntoView();
    });
  }
  await label();
};

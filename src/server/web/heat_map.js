// The expert cache: a row for each layer, and a cell for each expert. 0 is not in VRAM, and 1 to 255 is its heat.

import { byId } from "./dom.js";
import * as format from "./format.js";

const RAMP = [[38, 110, 115], [42, 157, 143], [242, 193, 78], [224, 102, 47], [190, 40, 50]];
const WIDTH = 1024; // in pixels of the canvas, roughly
const HEIGHT = 480;

const COLOURS = Array.from({ length: 256 }, (_, heat) => {
  const position = (heat / 256) * (RAMP.length - 1);
  const [below, above] = RAMP.slice(Math.floor(position));
  return `rgb(${below.map((channel, i) => channel + (above[i] - channel) * (position % 1))})`;
});

function drawScale() {
  const context = byId("heat-scale").getContext("2d");
  COLOURS.slice(1).forEach((colour, x) => {
    context.fillStyle = colour;
    context.fillRect(x, 0, 1, 1);
  });
}

function drawCells(canvas, cells, layers, experts) {
  const [width, height] = [Math.ceil(WIDTH / experts), Math.ceil(HEIGHT / layers)];
  const [gapX, gapY] = [width, height].map((side) => (side >= 8 ? 2 : 0));
  Object.assign(canvas, { width: width * experts, height: height * layers });
  const context = canvas.getContext("2d");
  const absent = getComputedStyle(canvas).color;
  cells.forEach((heat, i) => {
    context.fillStyle = heat ? COLOURS[heat] : absent;
    context.fillRect((i % experts) * width, Math.floor(i / experts) * height, width - gapX, height - gapY);
  });
}

function describeCell(event, cells, layers, experts) {
  const index = (offset, side, count) => Math.max(0, Math.min(count - 1, Math.floor((offset / side) * count)));
  const layer = index(event.offsetY, event.target.clientHeight, layers);
  const expert = index(event.offsetX, event.target.clientWidth, experts);
  return `layer ${layer}, expert ${expert}: ${cells[layer * experts + expert] ? "in VRAM" : "not in VRAM"}`;
}

// `cells` is empty if there is no cache.
export function showHeatMap(cells, layers) {
  byId("experts").hidden = !cells.length;
  byId("no-experts").hidden = cells.length > 0;
  if (!cells.length) return;
  const experts = cells.length / layers;
  const canvas = byId("heat-map");
  drawScale();
  drawCells(canvas, cells, layers, experts);
  byId("expert-count").textContent = `${format.count(cells.filter(Boolean).length)} of ${format.count(cells.length)}`;
  canvas.onpointermove = (event) => (byId("expert-detail").textContent = describeCell(event, cells, layers, experts));
  canvas.onpointerleave = () => (byId("expert-detail").textContent = "expert");
}

// Paints the picture. Each CPU has a canvas, which is painted only while its panel is open and in
// sight, so a machine with hundreds of CPUs costs no more than a screenful.
"use strict";

const LABELS = 160; // pixels for the lanes' names
const LANE = 20;
const MARK_COLOURS = { lost: "#d33", throttled: "#e80" };

function start(data) {
  const picture = document.getElementById("picture");
  const axis = document.getElementById("axis");
  const tip = document.getElementById("tip");
  const ink = getComputedStyle(document.body).color;
  const inSight = new Set();
  let from = 0, length = data.length; // the part of the time that is shown, in ns

  const width = () => picture.clientWidth - LABELS;
  const xOf = (time) => LABELS + ((time - from) / length) * width();
  const timeAt = (event) =>
    from + ((event.clientX - picture.getBoundingClientRect().left - LABELS) / width()) * length;
  // Steps of the golden angle keep neighbours apart, however many events there are.
  const colourOf = (number) => `hsl(${(200 + number * 137.5) % 360} 60% 72%)`;

  function duration(ns) {
    const [size, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([n]) => ns >= n) || [1, "ns"];
    return `${+(ns / size).toFixed(6)} ${unit}`;
  }

  function blank(canvas, height) {
    canvas.style.height = `${height}px`;
    canvas.width = picture.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "12px system-ui, sans-serif";
    pen.textBaseline = "middle";
    pen.fillStyle = ink;
    return pen;
  }

  function paintAxis() {
    const pen = blank(axis, LANE);
    const rough = (length * 110) / width();
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = Math.max(1, power * [1, 2, 5, 10].find((factor) => factor * power >= rough));
    for (let time = Math.ceil(from / step) * step; time <= from + length; time += step) {
      pen.fillRect(xOf(time), 2, 1, LANE);
      pen.fillText(duration(time), xOf(time) + 4, LANE / 2);
    }
  }

  function paintBar(pen, lane, top, [start, end, number, name, amount]) {
    const left = Math.max(LABELS, xOf(start));
    const size = Math.max(amount ? 2 : 1, Math.min(xOf(end), LABELS + width()) - left);
    pen.fillStyle = MARK_COLOURS[lane] || colourOf(number);
    pen.fillRect(Math.min(left, LABELS + width() - size), top + 1, size, LANE - 2);
    const owner = data.names[name].startsWith("@") ? "" : ` (${data.names[name]})`; // a rival
    const label = amount || data.events[number] + owner;
    if (size > 24) {
      pen.save();
      pen.beginPath();
      pen.rect(left, top, size - 2, LANE);
      pen.clip();
      pen.fillStyle = "#000";
      pen.fillText(label, left + 3, top + LANE / 2);
      pen.restore();
    }
  }

  const lanesOf = (panel) => Object.entries(data.cpus[panel.dataset.cpu]);

  function paintPanel(panel) {
    const lanes = lanesOf(panel);
    const canvas = panel.querySelector("canvas") || panel.appendChild(document.createElement("canvas"));
    const pen = blank(canvas, lanes.length * LANE + 4);
    let painted = 0;
    lanes.forEach(([lane, bars], row) => {
      pen.fillStyle = ink;
      pen.fillText(lane, 14, row * LANE + LANE / 2, LABELS - 18);
      for (const bar of bars.filter(([start, end]) => end >= from && start <= from + length)) {
        paintBar(pen, lane, row * LANE, bar);
        painted += 1;
      }
    });
    canvas.dataset.bars = painted;
  }

  function paint() {
    paintAxis();
    for (const panel of inSight) if (panel.open) paintPanel(panel);
  }

  function show(newFrom, newLength) {
    length = Math.min(data.length, Math.max(10, newLength));
    from = Math.min(Math.max(0, newFrom), data.length - length);
    paint();
  }

  function describe(event) {
    const panel = event.target.tagName === "CANVAS" && event.target.closest("details");
    const [lane, bars] = (panel && lanesOf(panel)[Math.floor(event.offsetY / LANE)]) || ["", []];
    const time = timeAt(event), slack = (2 * length) / width();
    const bar = bars.find(([start, end]) => start <= time && time < end)
      || bars.find(([start, end]) => start - slack <= time && time <= end + slack);
    tip.hidden = !bar;
    if (!bar) return;
    const [start, end, number, name, amount] = bar;
    const what = amount ? `${lane}: ${amount}` : `on ${lane}`;
    const who = `${data.events[number]} (${data.names[name]})`;
    tip.textContent = `${who}\n${what}\n${duration(start)} to ${duration(end)}`;
    tip.style.left = `${Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${event.clientY + 12}px`;
  }

  const watcher = new IntersectionObserver((changes) => {
    for (const { target: panel, isIntersecting } of changes) {
      if (isIntersecting) inSight.add(panel);
      else inSight.delete(panel);
      if (isIntersecting && panel.open) paintPanel(panel);
    }
  });
  for (const panel of picture.querySelectorAll("details")) {
    if (panel.open) paintPanel(panel);
    watcher.observe(panel);
    panel.addEventListener("toggle", () => panel.open && paintPanel(panel));
  }
  picture.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    const pivot = timeAt(event), factor = event.deltaY < 0 ? 0.8 : 1.25;
    show(pivot - (pivot - from) * factor, length * factor);
  }, { passive: false });
  picture.addEventListener("pointermove", (event) => {
    if (event.buttons) show(from - (event.movementX / width()) * length, length);
    describe(event);
  });
  picture.addEventListener("pointerleave", () => { tip.hidden = true; });
  picture.addEventListener("dblclick", () => show(0, data.length));
  addEventListener("resize", paint);
  document.querySelectorAll("#legend span").forEach((entry, number) => {
    entry.style.background = colourOf(number);
  });
  paintAxis();
}

const source = document.getElementById("data");
if (source) start(JSON.parse(source.textContent));

// Elements, pictures and charts. Text only ever becomes a text node, so no label can turn into markup.
"use strict";

const LEFT = 52, RIGHT = 348, MISSING = 255;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== null && value !== undefined) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function numberText(value, digits = 4) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e7)) return Number(value.toPrecision(digits)).toExponential();
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

// Round values between two ends, at most about so many.
function ticks(low, high, most) {
  [low, high] = [Math.min(low, high), Math.max(low, high)];
  if (!(high > low)) return [low];
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power * most >= high - low - 1e-9 * power);
  const first = Math.ceil(low / step - 1e-9), count = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length: count }, (_, at) => (first + at) * step + 0);
}

const scale = (low, high, from, to) => (value) => from + (high === low ? 0.5 : (value - low) / (high - low)) * (to - from);

function xAxis(low, high, y, name) {
  const across = scale(low, high, LEFT, RIGHT), isLong = Math.abs(high) > 1e3 * Math.abs(high - low) || Math.abs(high) >= 1e5;
  return [
    ticks(low, high, isLong ? 3 : 5).map((value) => [
      svg("path", { class: "axis", d: `M${across(value)} ${y}v4` }),
      svg("text", { x: across(value), y: y + 18, "text-anchor": "middle" }, numberText(value, 10)),
    ]),
    svg("path", { class: "axis", d: `M${LEFT} ${y}H${RIGHT}` }),
    svg("text", { x: (LEFT + RIGHT) / 2, y: y + 35, "text-anchor": "middle" }, name.slice(0, 44)),
  ];
}

const yTick = (y, text) => [
  svg("path", { class: "rule", d: `M${LEFT} ${y}H${RIGHT}` }),
  svg("text", { x: LEFT - 5, y, dy: 4, "text-anchor": "end" }, text),
];

// A trace has a byte for each point. `xs` has each point's place, or only the two ends.
function tracePath(encoded, xs, across, up, number) {
  const levels = atob(encoded), [first, last] = [xs[0], xs.at(-1)];
  let path = "", move = "M";
  for (let at = 0; at < levels.length; at++) {
    const level = levels.charCodeAt(at);
    const x = xs.length === levels.length ? xs[at] : first + ((last - first) * at) / Math.max(levels.length - 1, 1);
    if (level !== MISSING) path += `${move}${across(x).toFixed(1)} ${up(level / (MISSING - 1)).toFixed(1)}`;
    move = level === MISSING ? "M" : "L";
  }
  return svg("path", { class: number % 2 ? "trace odd" : "trace", d: path });
}

// One lane for each channel, over a shared axis.
function traceChart(drawing, xs, xName, names, description) {
  const [low, high] = [Math.min(xs[0], xs.at(-1)), Math.max(xs[0], xs.at(-1))], across = scale(low, high, LEFT, RIGHT);
  const title = names.some(Boolean) ? 20 : 8, step = title + (drawing.traces.length > 1 ? 62 : 120);
  const bottom = step * drawing.traces.length + 4, [start, stop] = (drawing.window ?? []).map(across);
  const lanes = drawing.traces.map((trace, number) => {
    const top = number * step + title, [least, most] = drawing.ranges[number], foot = top + step - title;
    const up = scale(least, most, foot, top);
    return [
      svg("text", { x: LEFT, y: top - 5 }, (names[number] ?? "").slice(0, 44)),
      ticks(least, most, 3).map((value) => yTick(up(value), numberText(value, 6))),
      tracePath(trace, xs, across, (share) => up(least + share * (most - least)), number),
    ];
  });
  const more = names.length - drawing.traces.length;
  return [
    svg("svg", { viewBox: `0 0 360 ${bottom + 40}`, role: "img", "aria-label": description },
      drawing.window && svg("rect", { class: "window", x: start, y: 0, width: stop - start, height: bottom }),
      lanes, xAxis(low, high, bottom, xName)),
    more > 0 && html("p", { class: "note" }, `And ${more} more channels.`),
  ];
}

function sparkline(drawing, xs, description) {
  const across = scale(Math.min(xs[0], xs.at(-1)), Math.max(xs[0], xs.at(-1)), 0, 100);
  return svg("svg", { viewBox: "0 0 100 40", role: "img", "aria-label": description },
    drawing.traces.map((trace, number) => tracePath(trace, xs, across, scale(0, 1, 39, 1), number)));
}

function picture(drawing, description) {
  const frame = drawing.frame && html("span", { class: "frame" });
  ["top", "left", "height", "width"].forEach((side, at) => frame && (frame.style[side] = `${100 * drawing.frame[at]}%`));
  return html("span", { class: "picture" }, html("img", { src: drawing.image, alt: description }), frame);
}

// A bar for each of an atom's largest weights, beside its column's name.
function weightChart(weights, names) {
  const bar = (weight) => {
    const node = html("span", { class: weight < 0 ? "weight below" : "weight" });
    Object.assign(node.style, { width: `${50 * Math.abs(weight)}%`, marginLeft: `${50 + 50 * Math.min(weight, 0)}%` });
    return node;
  };
  const more = names.length - weights.length;
  return [
    html("table", { class: "weights" }, weights.map(([column, weight]) => html("tr", {},
      html("td", {}, html("bdi", {}, names[column])), html("td", { class: "bars" }, bar(weight)), html("td", { class: "number" }, (Math.round(100 * weight) / 100 + 0).toFixed(2))))),
    more > 0 && html("p", { class: "note" }, `And ${more} more with smaller weights.`),
  ];
}

// A row's values in the given columns.
const valueTable = (values, shown, names) => html("table", { class: "values" }, shown.map((column) => html("tr", {},
  html("td", {}, html("bdi", {}, names[column])),
  html("td", { class: "number" }, values[column] === null ? "missing" : numberText(values[column], 6)))));

// The height is logarithmic, since the few largest coefficients matter most.
function histogramChart({ counts, x: [low, high] }) {
  const decades = Math.max(Math.log10(Math.max(...counts)), 1), up = scale(-0.3, decades, 150, 8);
  const width = (RIGHT - LEFT) / counts.length, every = Math.ceil(decades / 5);
  const powers = Array.from({ length: Math.floor(decades / every) + 1 }, (_, at) => at * every);
  const bars = counts.map((count, at) => count > 0 && svg("rect", {
    class: low + ((at + 0.5) * (high - low)) / counts.length < 0 ? "bar below" : "bar",
    x: LEFT + at * width, y: up(Math.log10(count)), width: Math.max(width - 0.7, 1), height: 150 - up(Math.log10(count)),
  }));
  return svg("svg", { viewBox: "0 0 360 190", role: "img", "aria-label": "Histogram of the coefficients" },
    powers.map((power) => yTick(up(power), (10 ** power).toLocaleString("en", { notation: "compact" }))),
    bars, xAxis(low, high, 150, "coefficient"));
}

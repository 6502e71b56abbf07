"use strict";
// Draws boxes in rows, so that edges lead down. A box has a title, a name, constants, and sources as [place, type].
const GAP = 14, ROW_GAP = 34, LINE = 13, SWEEPS = 8;

function element(parent, tag, attributes, text) {
  const made = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, setting] of Object.entries(attributes)) made.setAttribute(name, setting);
  if (text !== undefined) made.textContent = text;
  return made;
}

// Folded scopes may feed each other. The earliest box that still waits then goes first.
function assignRows(spots) {
  const order = [], waiting = new Map(spots.map((spot) => [spot, spot.sources.size]));
  const take = (spot) => waiting.delete(spot) && order.push(spot);
  spots.filter((spot) => !spot.sources.size).forEach(take);
  for (let done = 0; done < spots.length; done++) {
    if (done === order.length) take(waiting.keys().next().value);
    const spot = order[done];
    spot.row = Math.max(0, ...[...spot.sources.keys()].map((source) => (source.row ?? -1) + 1));
    for (const user of spot.users) {
      if (waiting.get(user) === 1) take(user);
      else if (waiting.has(user)) waiting.set(user, waiting.get(user) - 1);
    }
  }
  // A box with more users than sources moves down to the first of them, which shortens its edges.
  for (const spot of order.reverse()) {
    if (spot.users.length > spot.sources.size) spot.row = Math.max(spot.row, Math.min(...spot.users.map((user) => user.row)) - 1);
  }
}

// The edges from one box share a trunk, which has a narrow spot in each row that it crosses.
function rowsOf(spots) {
  const rows = [];
  const join = (upper, lower) => { upper.below.push(lower); lower.above.push(upper); };
  for (const spot of spots) {
    (rows[spot.row] ??= []).push(spot);
    spot.trunk = [spot];
    for (let row = spot.row + 1, last = Math.max(0, ...spot.users.map((user) => user.row)); row < last; row++) {
      const bend = { row, x: 0, width: 0, height: 0, above: [], below: [] };
      join(spot.trunk.at(-1), bend);
      spot.trunk.push(bend);
      (rows[row] ??= []).push(bend);
    }
    for (const user of spot.users) if (user.row > spot.row) join(spot.trunk[user.row - spot.row - 1], user);
  }
  return rows.filter(Boolean);
}

// Puts each spot as near to its neighbours as the others in its row allow. Those that collide move as one run.
function settle(row, side) {
  for (const spot of row) if (spot[side].length) spot.x = spot[side].reduce((sum, other) => sum + other.x, 0) / spot[side].length;
  row.sort((a, b) => a.x - b.x);
  const runs = [];
  let edge = 0;
  for (const spot of row) {
    spot.offset = edge + spot.width / 2;
    edge += spot.width + GAP;
    const run = { spots: [spot], shift: spot.x - spot.offset };
    while (runs.length && runs.at(-1).shift > run.shift) {
      const { spots, shift } = runs.pop(), both = [...spots, ...run.spots];
      Object.assign(run, { spots: both, shift: (shift * spots.length + run.shift * run.spots.length) / both.length });
    }
    runs.push(run);
  }
  for (const { spots, shift } of runs) for (const spot of spots) spot.x = shift + spot.offset;
}

// A deep model would be a thin line. It is cut into columns where few edges cross, so that it fills the screen.
function columnsOf(rows, aspect) {
  const span = (part) => [Math.min(...part.map((row) => row[0].x - row[0].width / 2)), Math.max(...part.map((row) => row.at(-1).x + row.at(-1).width / 2))];
  const [left, right] = span(rows), height = rows.reduce((sum, row) => sum + row.height + ROW_GAP, 0);
  const count = aspect && height > 1200 ? Math.max(1, Math.round(Math.sqrt(aspect * height / (right - left + 120)))) : 1;
  const crossing = (at) => rows[at - 1].filter((spot) => spot.below.length).length, length = rows.length / count, cuts = [0];
  for (let column = 1; column < count; column++) {
    const near = [0, -1, 1, -2, 2, -3, 3].map((step) => Math.round(column * length) + step).filter((at) => at > cuts.at(-1) && at < rows.length);
    if (near.length) cuts.push(near.reduce((best, at) => (crossing(at) < crossing(best) ? at : best)));
  }
  return cuts.map((cut, column) => rows.slice(cut, cuts[column + 1])).map((part) => [part, ...span(part)]);
}

function curve(upper, lower) {
  const start = upper.y + upper.height / 2, end = lower.y - lower.height / 2;
  if (upper.gutter === lower.gutter) return `M${upper.x} ${start}C${upper.x} ${start + 20} ${lower.x} ${end - 20} ${lower.x} ${end}`;
  const lane = (upper.lane ?? 0) * 4;
  return `M${upper.x} ${start}v${24 + lane}H${upper.gutter + lane}V${end - 16 - lane}H${lower.x}V${end}`;
}

// Gives the picture's extent, and the place and the element of each box. With `aspect`, it may have several columns.
function draw(svg, boxes, aspect) {
  const spots = boxes.map((box) => {
    const lines = [["title", box.title], ["name", box.name], ...box.constants.map((text) => ["constant", text])].filter(([, text]) => text);
    const width = 16 + Math.max(20, ...lines.map(([style, text]) => text.length * (style === "title" ? 7.3 : 6.1)));
    return { box, lines, width, height: 10 + LINE * lines.length, x: 0, users: [], above: [], below: [] };
  });
  for (const spot of spots) {
    spot.sources = new Map(spot.box.sources.map(([place, type]) => [spots[place], type]));
    for (const source of spot.sources.keys()) source.users.push(spot);
  }
  assignRows(spots);
  const rows = rowsOf(spots);
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    for (const row of sweep % 2 ? [...rows].reverse() : rows) settle(row, sweep % 2 ? "below" : "above");
  }
  for (const row of rows) row.height = Math.max(...row.map((spot) => spot.height));
  const extent = { x: 0, y: 0, width: 0, height: 0 };
  for (const [column, left, right] of columnsOf(rows, aspect)) {
    const start = extent.width + 20;
    let y = ROW_GAP;
    extent.width = start + right - left + 70;
    for (const row of column) {
      row.forEach((spot, lane) => Object.assign(spot, {
        x: spot.x - left + start, y: y + row.height / 2, height: spot.height || row.height, gutter: extent.width - 16, lane: lane % 5,
      }));
      y += row.height + ROW_GAP;
    }
    extent.height = Math.max(extent.height, y + 10);
  }

  svg.replaceChildren();
  const wires = rows.flat().flatMap((spot) => [
    ...(spot.box ? [] : [`M${spot.x} ${spot.y - spot.height / 2}v${spot.height}`]),
    ...spot.below.map((lower) => curve(spot, lower)),
    ...(spot.users ?? []).filter((user) => user.row <= spot.row).map((user) => curve(spot, user)),
    ...(spot.sources?.size ? [`M${spot.x - 3} ${spot.y - spot.height / 2 - 5}l3 5l3 -5`] : []),
  ]);
  element(svg, "path", { class: "edge", d: wires.join("") });
  for (const spot of spots) {
    const { box, x, y, width, height } = spot, top = y - height / 2, types = new Set(spot.users.map((user) => user.sources.get(spot)));
    // The names of symbols are cut short, since a type has little room beside its edge.
    if (types.size === 1) element(svg, "text", { class: "type", x: x + 4, y: top + height + 12 }, [...types][0].replace(/\b([a-z]{3})[a-z_]{5,}\b/gi, "$1…"));
    spot.element = element(svg, "g", { class: `node ${box.style ?? ""}` });
    element(spot.element, "rect", { x: x - width / 2, y: top, width, height, rx: 5, fill: box.fill ?? "white" });
    spot.lines.forEach(([style, text], line) => element(spot.element, "text", { class: style, x, y: top + 15 + LINE * line }, text));
  }
  return { extent, spots };
}

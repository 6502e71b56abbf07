const { model, rewrites } = JSON.parse(document.getElementById("data").textContent);
const canvas = document.getElementById("canvas"), picture = canvas.querySelector("svg"), view = picture.viewBox.baseVal;
const search = document.getElementById("search");
const MOST_AT_FIRST = 40;
let drawn, chosen, hits = [], turn = 0, dragged = 0;

// Each layer gets its scopes, from the outermost. One that holds a single layer, or only another scope, is left out.
const scopes = new Map();
for (const layer of model) {
  layer.scopes = layer.scope.map((_, depth) => {
    const path = layer.scope.slice(0, depth + 1), key = path.join("/");
    if (!scopes.has(key)) scopes.set(key, { path, layers: [], folded: true });
    scopes.get(key).layers.push(layer);
    return scopes.get(key);
  });
}
for (const layer of model) {
  layer.scopes = layer.scopes.filter((scope, depth, all) => scope.layers.length > (all[depth + 1]?.layers.length ?? 1));
}
const shownAs = (layer) => layer.scopes.find((scope) => scope.folded) ?? layer;
const shown = () => [...new Set(model.map(shownAs))];
const spotOf = (layer) => drawn.spots.find((spot) => spot.box.item === shownAs(layer));

function redraw() {
  const items = shown(), places = new Map(items.map((item, place) => [item, place]));
  const boxes = items.map((item, own) => {
    const layers = item.layers ?? [item], weights = layers.reduce((sum, layer) => sum + layer.weights, 0);
    const sources = layers.flatMap((layer) => layer.sources).map(([place, type]) => [places.get(shownAs(model[place])), type]);
    const box = !item.layers ? item : {
      title: `+ ${item.path.slice(-2).join("/").slice(-40)}`, name: `${layers.length} layers`, style: "scope", fill: "#e2e8f0",
      constants: weights ? [`${weights.toLocaleString("en")} weights`] : [],
    };
    return { ...box, item, sources: sources.filter(([place]) => place !== own) };
  });
  drawn = draw(picture, boxes, canvas.clientWidth / canvas.clientHeight);
  for (const { element, box: { item } } of drawn.spots) {
    element.addEventListener("click", () => dragged < 4 && (item.layers ? fold(item, false) : choose(item)));
  }
  mark();
}

function mark() {
  const found = new Set(hits.map(shownAs));
  for (const { element, box } of drawn.spots) {
    element.classList.toggle("hit", found.has(box.item));
    element.classList.toggle("chosen", chosen !== undefined && box.item === shownAs(chosen));
  }
}

// The whole model, though a small one is not magnified.
function fit() {
  const { extent } = drawn, width = Math.max(extent.width, canvas.clientWidth * 0.75), height = Math.max(extent.height, canvas.clientHeight * 0.75);
  Object.assign(view, { x: (extent.width - width) / 2, y: (extent.height - height) / 2, width, height });
}

// A readable size, with this layer in the middle.
function lookAt(layer) {
  const { x, y } = spotOf(layer), width = canvas.clientWidth, height = canvas.clientHeight;
  Object.assign(view, { x: x - width / 2, y: y - height / 2, width, height });
}

function fold(scope, folded) {
  scope.folded = folded;
  redraw();
  choose(scope.layers[0]);
  lookAt(scope.layers[0]);
}

function foldAll(folded) {
  for (const scope of scopes.values()) scope.folded = folded;
  redraw();
  fit();
}

function choose(layer) {
  chosen = layer;
  mark();
  const table = document.getElementById("details");
  table.replaceChildren();
  for (const [label, text] of layer.details) {
    const row = table.insertRow();
    row.appendChild(document.createElement("th")).textContent = label;
    row.insertCell().textContent = text;
  }
  document.getElementById("scopes").replaceChildren(...layer.scopes.filter((scope) => !scope.folded).map((scope) =>
    Object.assign(document.createElement("button"), { textContent: `Fold ${scope.path.at(-1)}`, onclick: () => fold(scope, true) })));
}

function showRewrite({ title, sides }) {
  const dialog = document.getElementById("change");
  dialog.querySelector("h2").textContent = title;
  dialog.querySelectorAll("svg").forEach((svg, side) => {
    const { width, height } = draw(svg, sides[side]).extent;
    svg.setAttribute("viewBox", `0 0 ${width} ${height}`);
    svg.style.width = `${width}px`;
  });
  dialog.showModal();
}

canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const fixed = new DOMPoint(event.clientX, event.clientY).matrixTransform(picture.getScreenCTM().inverse());
  const factor = Math.exp(event.deltaY / 600);
  view.x = fixed.x + (view.x - fixed.x) * factor;
  view.y = fixed.y + (view.y - fixed.y) * factor;
  view.width *= factor;
  view.height *= factor;
});

canvas.addEventListener("pointerdown", () => { dragged = 0; });
canvas.addEventListener("pointermove", (event) => {
  if (event.buttons !== 1) return;
  const scale = picture.getScreenCTM().a;
  dragged += Math.hypot(event.movementX, event.movementY);
  view.x -= event.movementX / scale;
  view.y -= event.movementY / scale;
});

document.getElementById("fit").addEventListener("click", fit);
document.getElementById("fold").addEventListener("click", () => foldAll(true));
document.getElementById("unfold").addEventListener("click", () => foldAll(false));
for (const button of document.querySelectorAll("[data-rewrite]")) {
  button.addEventListener("click", () => showRewrite(rewrites[button.dataset.rewrite]));
}

search.addEventListener("input", () => {
  const wanted = search.value.toLowerCase(), searched = new Set(["name", "kind", "source layers", "matchers"]);
  hits = model.filter((layer) => wanted && layer.details.some(([label, text]) => searched.has(label) && text.toLowerCase().includes(wanted)));
  turn = 0;
  mark();
  document.getElementById("hits").textContent = wanted ? `${hits.length} found` : "";
});

search.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !hits.length) return;
  const layer = hits[turn++ % hits.length];
  for (const scope of layer.scopes) scope.folded = false;
  redraw();
  choose(layer);
  lookAt(layer);
});

// Scopes unfold a level at a time, for as long as the whole model stays readable.
for (let level; (level = shown().filter((item) => item.layers)).length; ) {
  const few = shown().length < 8;
  for (const scope of level) scope.folded = false;
  if (few || shown().length <= MOST_AT_FIRST) continue;
  for (const scope of level) scope.folded = true;
  break;
}
redraw();
fit();

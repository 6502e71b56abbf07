"""The HTML report, in a real browser."""

import html
import json
import os
import re
import subprocess
from xml.etree import ElementTree

import numpy as np

import graphrewrite
from graphrewrite import ops
from graphrewrite.ops.activation import ClipParameters
from graphrewrite.reports import diagrams
from graphrewrite.testing import Builder
from tests.support.cli import DIGITS, FLOAT_MODEL, succeed

HOSTILE = "</script><script>window.broken=1</script><img src=x onerror=window.broken=1> \\N [red]\x1b[2J\"'&"
PROBE = """<script>
const seen = {}, box = () => picture.getAttribute("viewBox"), start = box();
const boxes = () => [...picture.querySelectorAll(".node")], texts = () => boxes().map((node) => node.textContent);
const frame = canvas.getBoundingClientRect(), click = (node) => node?.dispatchEvent(new Event("click"));
seen.whole = boxes().map((node) => node.getBoundingClientRect()).every((r) =>
  r.left >= frame.left && r.right <= frame.right && r.top >= frame.top && r.bottom <= frame.bottom);
seen.first = texts();
click(picture.querySelector(".scope"));
seen.unfolded = texts();
click(document.querySelector("#scopes button:last-child"));
seen.refolded = texts();
click(document.querySelector("[data-rewrite]"));
seen.sides = [...document.querySelectorAll("dialog[open] svg")].map((svg) => svg.textContent);
canvas.dispatchEvent(new WheelEvent("wheel", {deltaY: -300, clientX: 100, clientY: 100}));
const zoomed = box();
canvas.dispatchEvent(new PointerEvent("pointermove", {buttons: 1, movementX: 30}));
Object.assign(seen, {zooms: zoomed !== start, pans: box() !== zoomed});
search.value = "fully";
search.dispatchEvent(new Event("input"));
search.dispatchEvent(new KeyboardEvent("keydown", {key: "Enter"}));
Object.assign(seen, {
  hits: document.querySelectorAll(".hit").length,
  details: document.getElementById("details").textContent,
  sections: [...document.querySelectorAll("section[id]")].map((section) => section.id),
  broken: "broken" in window,
});
document.body.innerHTML = "<pre id=seen></pre>";
document.getElementById("seen").textContent = JSON.stringify(seen);
</script>"""


def browse(page):
    """What a user finds who unfolds and folds a scope, opens a rewrite, zooms, pans and searches for "fully"."""
    text = page.read_text()
    assert not re.search(r"(src|href)=[\"']?https?:", text)
    page.write_text(text.replace("</body>", f"{PROBE}</body>"))
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
        "--no-first-run",
    ]
    as_root = ["--no-sandbox"] * (os.geteuid() == 0)
    call = [
        "chromium",
        "--headless",
        "--disable-gpu",
        *quiet,
        *as_root,
        f"--user-data-dir={page.parent / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(call, capture_output=True, text=True, check=True, timeout=240).stdout
    return json.loads(html.unescape(re.search('<pre id="seen">(.*)</pre>', dom)[1]))


def test_the_report_pans_zooms_searches_and_shows_a_build(tmp_path):
    (tmp_path / "steps.grs").write_text(
        "open $1\noptimize\nquantize --calibration $2\nqerror\ncompile --target generic -o $3/c\ndraw -o $3/report.html"
    )
    succeed("script", tmp_path / "steps.grs", FLOAT_MODEL, DIGITS, tmp_path)
    seen = browse(tmp_path / "report.html")
    assert seen["zooms"] and seen["pans"] and seen["hits"] >= 2
    assert "scale" in seen["details"]
    assert seen["sections"] == ["errors", "arena", "costs", "rewrites"]


def test_a_deep_model_opens_whole_and_folded_and_shows_its_rewrites(tmp_path):
    build = Builder()
    x = first = build.input(1, 4)
    for number in range(30):
        x = ops.fully_connected(x, np.eye(4, dtype=np.float32) * number, name=f"/net/block.{number}/fully")
        gate = ops.sigmoid(x, name=f"/net/block.{number}/gate")
        x = ops.add(ops.mul(x, gate, name=f"/net/block.{number}/gated"), first, name=f"/net/block.{number}/sum")
    graphrewrite.save(build.graph(x), tmp_path / "deep.grw")
    (tmp_path / "steps.grs").write_text("open $1/deep.grw\nmatch fuse-silu\ndraw -o $1/report.html")
    succeed("script", tmp_path / "steps.grs", tmp_path)
    seen = browse(tmp_path / "report.html")
    assert seen["whole"] and len(seen["first"]) == 32 and "block.03 layers16 weights" in seen["first"][1]
    assert len(seen["unfolded"]) == 34 and "#1 float32[4x4]" in seen["unfolded"][1]
    assert seen["refolded"] == seen["first"]
    before, after = seen["sides"]
    assert "Sigmoid" in before and "Silu" not in before and "Silu" in after and "Sigmoid" not in after
    assert "from 0 to 0, 100% zeros" in seen["details"]


def test_outputs_with_the_names_of_other_nodes_keep_their_edges():
    x = Builder().input(1, 4)
    hidden = ops.sigmoid(x, name="hidden")
    graph = graphrewrite.NNGraph([x], {"hidden": hidden, "last": ops.tanh(hidden, name="last")})
    boxes = diagrams.of_model(graph)
    edges = sorted((boxes[place]["title"], box["title"]) for box in boxes for place, _ in box["sources"])
    assert edges == [("Input", "Sigmoid"), ("Sigmoid", "Output"), ("Sigmoid", "Tanh"), ("Tanh", "Output")]


def test_a_models_text_stays_text(tmp_path):
    build = Builder()
    graph = build.graph(ClipParameters(0, name=f"fully {HOSTILE}")(build.input(3)))
    graph.name = HOSTILE
    graphrewrite.save(graph, tmp_path / "hostile.grw")
    shown = succeed("show", tmp_path / "hostile.grw")
    assert "[red]\\x1b[2J" in shown
    assert "\\N [red]" in "".join(ElementTree.fromstring(graph._repr_svg_()).itertext())
    succeed("draw", tmp_path / "hostile.grw", "-o", tmp_path / "report.html")
    seen = browse(tmp_path / "report.html")
    assert "<img src=x" in seen["details"] and not seen["broken"]

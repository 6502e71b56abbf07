"""Counts the instructions of the image front end on a Cortex-M4: `python -m benchmarks.camera`."""

import graphrewrite
from graphrewrite.core.builder import Builder
from graphrewrite.core.types import INT8, QType
from graphrewrite.matchers.transforms.camera import add_image_front_end

CASES = [
    ("rgb565", (160, 120), (96, 96, 3), "nearest"),
    ("rgb565", (160, 120), (96, 96, 1), "nearest"),
    ("rgb565be", (320, 240), (128, 128, 3), "nearest"),
    ("yuv422", (160, 120), (96, 96, 3), "nearest"),
    ("yuv422", (160, 120), (96, 96, 1), "nearest"),
    ("rgb", (160, 120), (96, 96, 3), "nearest"),
    ("rgb565", (160, 120), (96, 96, 3), "bilinear"),
    ("rgb565be", (160, 120), (96, 96, 1), "bilinear"),
    ("yuv422", (160, 120), (96, 96, 3), "bilinear"),
    ("rgb", (160, 120), (96, 96, 3), "bilinear"),
]

if __name__ == "__main__":
    print("| Frame | Input | Resize | Instructions for each element | Cycles |\n|---|---|---|--:|--:|")
    for format, (width, height), shape, resize in CASES:
        build = Builder()
        x = build.input(1, *shape, qtype=QType.of(INT8, 1 / 50))
        graph = add_image_front_end(build.graph(x), format, width, height, [124], [58], resize=resize)
        report = graphrewrite.profile(graph, "cortex-m4")
        figures = " | ".join(f"{report[name] / x.size:.1f}" for name in ("instructions", "modelled_cycles"))
        print(f"| `{format}` {width}x{height} | {'x'.join(map(str, shape))} | {resize} | {figures} |")

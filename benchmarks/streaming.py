"""What a new frame costs on a Cortex-M4, with the whole window recomputed and streamed.

python -m benchmarks.streaming
"""

import graphrewrite
from graphrewrite.core.fixing import with_fixed_shapes
from graphrewrite.matchers.transforms.streaming import make_streaming
from graphrewrite.reports.terminal import Terminal
from tests.support.models import MODELS

STREAMED = {"tflite/str_ww_ref_model.tflite": 1, "pytorch/causal_tcn.onnx": 1}
"""With each one's axis of time."""
FIGURES = ("macs", "instructions", "modelled_cycles", "arena_bytes")


def main():
    rows = []
    for name, axis in STREAMED.items():
        graph = with_fixed_shapes(graphrewrite.load(MODELS / name))
        for form, model in {"window": graph, "streamed": make_streaming(graph, axis)}.items():
            report = graphrewrite.profile(model, "cortex-m4")
            rows.append({"model": name, "form": form} | {figure: report[figure] for figure in FIGURES})
    Terminal().table(rows)


if __name__ == "__main__":
    main()

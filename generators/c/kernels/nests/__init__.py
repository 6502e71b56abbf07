"""The loop nests of window operators and matrix products. Every target shares them, and supplies only microkernels."""

"""Microkernels: the innermost functions, which a target may supply to the shared loop nests.

`table` is what a target fills in. `interface`, `parts`, `pools`, `sums` and `products` give the contracts. `filters`
says what a layer computes, `records` and `epilogue` describe its packed weights and how sums become results, and
`portable` writes plain C for any such description.
"""

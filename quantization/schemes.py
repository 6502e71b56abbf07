"""The number formats that a layer can be given."""

from typing import NamedTuple


class Scheme(NamedTuple):
    name: str
    description: str
    weight_bits: int
    activation_bits: int | None = None
    """None where the layer computes in floating point."""
    power_of_two: bool = False
    wider: str | None = None
    """The scheme that a layer gets when it needs more bits."""
    narrower: str | None = None
    """The scheme that a layer gets when it must take less flash."""
    index_bits: int | None = None
    """Set where the weights have so few distinct values that C stores an index into a codebook for each."""

    @property
    def bits(self) -> int:
        """What each weight takes in flash."""
        return self.index_bits or self.weight_bits

    @property
    def power_of_two_weights(self) -> bool:
        return self.power_of_two and self.activation_bits == 8


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("int8", "8-bit weights and activations, by TFLite's rules", 8, 8, wider="int16x8", narrower="int4x8"),
        Scheme("int16x8", "8-bit weights, 16-bit activations", 8, 16, wider="float", narrower="int4x8"),
        Scheme("int4x8", "4-bit weights, packed in flash, and 8-bit activations", 4, 8, wider="int8"),
        Scheme("pow2", "8-bit Qm.n numbers, rescaled by shifts alone", 8, 8, True, wider="int16x8", narrower="int4x8"),
        Scheme("float16", "16-bit float weights, and float activations", 16, wider="float", narrower="int8"),
    )
}
FLOAT = Scheme("float", "not quantized", 32)
INNER = SCHEMES["int16x8"]._replace(power_of_two=True)
"""For a recurrent layer's state and gates. Their steps are powers of two, so sums and products need only shifts."""
CODEBOOKS = [
    Scheme(f"{prefix}codebook{bits}", f"{wider}, with {bits}-bit indices", 8, activations, wider=wider, index_bits=bits)
    for prefix, wider, activations in (("", "int8", 8), ("int16-", "int16x8", 16))
    for bits in range(6, 1, -1)
]
LAYER_SCHEMES = SCHEMES | {scheme.name: scheme for scheme in (*CODEBOOKS, FLOAT)}
"""What a single layer may be given."""

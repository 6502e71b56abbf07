"""The microkernel of quantized multiplications. Targets that have none use the elementwise loop."""

from attrs import frozen

from graphrewrite.core.fixedpoint import Rescale
from graphrewrite.core.types import QRec
from graphrewrite.generators.c.definitions import Sources
from graphrewrite.generators.c.fixedpoint import CLAMP, requantizer
from graphrewrite.generators.c.microkernels.sums import stream_parameters
from graphrewrite.generators.c.source import Definition, c_type

_SOURCES = Sources(__file__)


@frozen(eq=False)
class Product:
    """The product of the centred operands, rescaled, and clamped to `low` and `high`. One operand is a conversion."""

    qrec: QRec
    rescale: Rescale
    low: int
    high: int

    @property
    def parameters(self) -> list[str]:
        return stream_parameters(self.qrec)

    @property
    def twin(self) -> Definition:
        """The microkernel in plain C."""
        stem, result = "multiply" if len(self.qrec.inputs) > 1 else "rescale", c_type(self.qrec.output.dtype.numpy)
        needs = [CLAMP, requantizer(self.rescale.rounding)]
        return _SOURCES.define("product.c.j2", f"{stem}_streams", needs, product=self, result=result)

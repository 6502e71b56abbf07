"""How long a microcontroller waits for its flash."""

from attrs import frozen


@frozen
class Flash:
    """Flash behind two LRU caches, one for code and one for constants. Sizes are in bytes.

    The next line of code is fetched while the one before it runs. Constants are not fetched ahead.
    """

    wait_states: int = 0
    """The cycles that a line takes to read."""
    line: int = 8
    code_cache: int = 1024
    data_cache: int = 256

    @property
    def streaming(self) -> float:
        """The cycles of waiting for each byte of constants that are not in the cache."""
        return self.wait_states / self.line

    def rereading(self, size: int) -> float:
        """The cycles of waiting for so many bytes of constants that are read in a loop."""
        return size * self.streaming if size + self.line > self.data_cache else 0

    def looking_up(self, size: int) -> float:
        """The cycles of waiting for one entry of a table of so many bytes. Half of the entries are taken to be rare."""
        return self.wait_states * max(1 - self.data_cache / size, 0) / 2


STM32L4 = Flash(wait_states=5)

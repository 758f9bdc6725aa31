"""`base` scores the pretrained model as it is."""

from collections.abc import Iterator, Sequence

from adaptmt.methods.method import Method, Schedule
from adaptmt.methods.shared.domains import Order


class Base(Method):
    name = "base"
    needs_pairs = needs_text = False
    uses_dev = False

    def schedules(self, orders: Sequence[Order]) -> Iterator[Schedule]:
        yield Schedule((), {0: self.pretrained})

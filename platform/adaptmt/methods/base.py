"""`base` scores the pretrained model as it is."""

from collections.abc import Iterator, Sequence

from adaptmt.methods.method import JobSettings, Method, Schedule
from adaptmt.methods.shared.domains import Order


class Base(Method):
    name = "base"
    needs_pairs = needs_text = False

    @classmethod
    def learns_from_dev(cls, job: JobSettings) -> bool:
        return False

    def schedules(self, orders: Sequence[Order]) -> Iterator[Schedule]:
        yield Schedule((), {0: self.pretrained})

"""`joint` trains one stage on all the domains, for as long as their stages take together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from adaptmt.methods.method import Schedule
from adaptmt.methods.shared.domains import Order
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.training import JointSettings, TrainingMethod


class Joint(TrainingMethod):
    name = "joint"
    sections = (("joint", JointSettings),)
    has_orders = True
    uses_dev = False

    def schedules(self, orders: Sequence[Order]) -> Iterator[Schedule]:
        first_by_set: dict[frozenset[str], Order] = {}
        for order in orders:
            first_by_set.setdefault(frozenset(order), order)
        for order in first_by_set.values():
            whole = (*self.domains.known, *order)
            names = whole if self.is_continuing else order  # or the model has learnt the known ones
            train = replace(self.job.train, steps=len(names) * self.job.train.steps)
            stage = self.stage(JointStage, self.pretrained.weights, names, train=train)
            yield Schedule(whole, {len(whole): self.with_weights(stage)})


class JointStage(Stage):
    method = Joint.name

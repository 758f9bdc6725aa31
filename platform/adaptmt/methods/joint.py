"""`joint` trains one stage on all the domains, and any fixed length is that of all their stages."""

from dataclasses import replace

from adaptmt.methods.shared.domains import Order
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.training import AllDomainsMethod, JointSettings


class Joint(AllDomainsMethod):
    name = "joint"
    sections = (("joint", JointSettings),)
    uses_dev = False

    def model_for(self, names: Order) -> Stage:
        steps = self.job.train.steps
        train = replace(self.job.train, steps=steps and len(names) * steps)
        return self.stage(JointStage, self.pretrained.weights, names, train=train)


class JointStage(Stage):
    method = Joint.name

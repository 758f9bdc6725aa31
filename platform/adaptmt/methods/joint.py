"""`joint` trains one stage on all the domains, for as long as their stages take together."""

from dataclasses import replace

from adaptmt.methods.shared.domains import Order
from adaptmt.methods.shared.stage import Stage
from adaptmt.methods.shared.training import AllDomainsMethod, JointSettings


class Joint(AllDomainsMethod):
    name = "joint"
    sections = (("joint", JointSettings),)
    uses_dev = False

    def model_for(self, names: Order) -> Stage:
        train = replace(self.job.train, steps=len(names) * self.job.train.steps)
        return self.stage(JointStage, self.pretrained.weights, names, train=train)


class JointStage(Stage):
    method = Joint.name

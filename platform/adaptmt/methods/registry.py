"""Every method, by the name that job files give it."""

from adaptmt.errors import require
from adaptmt.methods.adapter import AdapterMethod
from adaptmt.methods.base import Base
from adaptmt.methods.bt_knn import BtKnn
from adaptmt.methods.copy_knn import CopyKnn
from adaptmt.methods.custom import custom_method, installed
from adaptmt.methods.ewc import Ewc
from adaptmt.methods.finetune import Finetune
from adaptmt.methods.iter_knn import IterKnn
from adaptmt.methods.joint import Joint
from adaptmt.methods.l2 import L2
from adaptmt.methods.lfr import Lfr
from adaptmt.methods.merge import Merge
from adaptmt.methods.method import Method
from adaptmt.methods.parallel_knn import ParallelKnn
from adaptmt.methods.replay import Replay
from adaptmt.methods.scd import Scd
from adaptmt.methods.scd_plus import ScdPlus
from adaptmt.methods.scratch import Scratch
from adaptmt.methods.single import Single
from adaptmt.methods.tkd import Tkd
from adaptmt.methods.uda_knn import UdaKnn

_TRAINING = Scratch, Single, AdapterMethod, Joint, Merge
_SEQUENTIAL = Finetune, Replay, L2, Ewc, Tkd, Lfr, Scd, ScdPlus
_RETRIEVING = CopyKnn, UdaKnn, BtKnn, IterKnn, ParallelKnn

METHODS: dict[str, type[Method]] = {
    each.name: each for each in (Base, *_TRAINING, *_SEQUENTIAL, *_RETRIEVING)
}
SECTIONS = {key: settings for each in METHODS.values() for key, settings in each.sections}


def method_named(written: str) -> type[Method]:
    """Return one of these, or a user's own by its file or its entry point."""
    if written in METHODS:
        return METHODS[written]
    require(
        written.endswith(".py") or written in installed(),
        f"there is no method {written!r}. Give a Python file, or one of "
        f"{', '.join([*METHODS, *installed()])}",
    )
    method = custom_method(written)
    require(method.name not in METHODS, f"{written} has the name of a built-in method. Rename it")
    return method

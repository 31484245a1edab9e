import torch
import torch.nn.functional as F

from tests.zoo.references.parts import serial_sum, through, tiled_sum
from tests.zoo.references.registry import case, right, wrong

LOGITS = ["rows", "classes"]


def targets(rows, classes):
    target = torch.randint(classes, (rows,))
    target[0], target[1], target[2::7] = 0, classes - 1, -100
    return {"target": target}


@case({"logits": LOGITS, "target": {"shape": ["rows"], "dtype": "int64"}}, make=targets, rows=32, classes=700)
def cross_entropy(logits, target):
    return F.cross_entropy(logits.float(), target, label_smoothing=0.1)


def _losses(logits, target, lse=None, others=0):
    logits = logits.float()
    lse = logits.logsumexp(-1) if lse is None else lse
    own = logits.gather(1, target.clamp(min=0)[:, None])[:, 0]
    mean = (logits.sum(-1) - others * own) / (logits.shape[1] - others)
    return (0.9 * (lse - own) + 0.1 * (lse - mean)) * (target >= 0)


@right(cross_entropy)
@right(cross_entropy, dtype="float32")
def loss_from_lse(logits, target):
    return _losses(logits, target).sum() / (target >= 0).sum()


@right(cross_entropy)
def loss_in_chunks(logits, target):
    lse = torch.stack([part.logsumexp(-1) for part in logits.float().split(128, -1)]).logsumexp(0)
    return serial_sum(_losses(logits, target, lse) / (target >= 0).sum())[0]


@wrong(cross_entropy)
def mean_counts_ignored_rows(logits, target):
    return _losses(logits, target).mean()


@wrong(cross_entropy)
def class_zero_ignored(logits, target):
    return cross_entropy(logits, target.masked_fill(target == 0, -100))


@wrong(cross_entropy)
def lse_through_half(logits, target):
    return _losses(logits, target, through(logits.float().logsumexp(-1), logits.dtype)).sum() / (target >= 0).sum()


@wrong(cross_entropy)
def smoothing_leaves_out_the_target(logits, target):
    return _losses(logits, target, others=1).sum() / (target >= 0).sum()


@case({"student": LOGITS, "teacher": LOGITS}, dtype="float32", rows=16, classes=300)
def kl_divergence(student, teacher):
    return F.kl_div(student.log_softmax(-1), teacher.log_softmax(-1), reduction="none", log_target=True).sum(-1)


@right(kl_divergence)
def entropy_and_cross_entropy(student, teacher):
    log_p = teacher.log_softmax(-1)
    return (log_p.exp() * log_p).sum(-1) - (log_p.exp() * student.log_softmax(-1)).sum(-1)


@wrong(kl_divergence)
def log_of_softmax_with_eps(student, teacher):
    p = teacher.softmax(-1)
    return (p * ((p + 1e-10).log() - (student.softmax(-1) + 1e-10).log())).sum(-1)


@wrong(kl_divergence)
def reversed_divergence(student, teacher):
    return kl_divergence(teacher, student)


@case({"x": ["rows", "length"]}, rows=6, length=20001)
def long_sum(x):
    return x.sum(-1)


@right(long_sum)
@right(long_sum, dtype="float32")
def one_term_at_a_time(x):
    return serial_sum(x)[:, 0].to(x.dtype)


@right(long_sum, dtype="float32")
def sorted_terms(x):
    return serial_sum(x.sort(-1).values)[:, 0]


@right(long_sum, precision=["half_accumulate"])
@wrong(long_sum)
def half_running_total(x):
    return tiled_sum(x, 128, x.dtype)[:, 0].to(x.dtype)


@wrong(long_sum)
def odd_term_dropped(x):
    return x[:, :-1].sum(-1)


@wrong(long_sum, dtype="float32")
def tiles_overlap(x):
    return x[:, :10001].sum(-1) + x[:, 10000:].sum(-1)

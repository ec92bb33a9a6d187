"""The post-hoc audit: new adversaries against a frozen encoder. See docs/audit.md."""

from chainer_acvae.evaluation.audit.attack import audit_codes
from chainer_acvae.evaluation.audit.rows import Pair
from chainer_acvae.evaluation.audit.run import audit_run

__all__ = ["Pair", "audit_codes", "audit_run"]

"""The state that one call of `partial_fit` passes to the next."""

from typing import Any, NamedTuple

from fastml.linear._sgd.preconditioner import FeatureMoments
from fastml.linear.kernels.update_rules import AdaGrad, Adam, Momentum, Plain, UpdateRule

_RULE_TYPES = frozendict(plain=Plain, momentum=Momentum, adagrad=AdaGrad, adam=Adam)


class OptimizerState(NamedTuple):
    """Pickles store the fields of `moments` and of `rule` by position."""

    moments: FeatureMoments
    rule: UpdateRule | None  # None after whitened steps, whose velocity is in other units.
    row_count: int  # In all the batches so far.

    def to_plain_values(self) -> dict[str, Any]:
        """Strings, numbers and arrays, which no later change of a module or a class affects."""
        rule_name = next((name for name, rule_type in _RULE_TYPES.items() if type(self.rule) is rule_type), None)
        return {
            "moments": tuple(self.moments),
            "rule_name": rule_name,
            "rule_fields": tuple(self.rule or ()),
            "row_count": self.row_count,
        }

    @classmethod
    def from_plain_values(cls, values: dict[str, Any]) -> OptimizerState:
        """The inverse of `to_plain_values`."""
        rule = None if values["rule_name"] is None else _RULE_TYPES[values["rule_name"]](*values["rule_fields"])
        return cls(FeatureMoments(*values["moments"]), rule, values["row_count"])

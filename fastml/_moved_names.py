"""Where the names in released pickles are now. An import hook serves each old module from this table."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# From each old name to "module:name". A NamedTuple is pickled by position, so its fields must keep their order.
MOVED_NAMES = frozendict(
    {
        "fastml._kernels.descent.rules.AdaGrad": "fastml.linear.kernels.update_rules:AdaGrad",
        "fastml._kernels.descent.rules.Adam": "fastml.linear.kernels.update_rules:Adam",
        "fastml._kernels.descent.rules.Momentum": "fastml.linear.kernels.update_rules:Momentum",
        "fastml._kernels.descent.rules.Plain": "fastml.linear.kernels.update_rules:Plain",
        "fastml._states.descent.geometry.FeatureMoments": "fastml.linear._sgd.preconditioner:FeatureMoments",
        "fastml._states.descent.solver.Memory": "fastml.linear._sgd.optimizer_state:OptimizerState",
        "fastml._states.histogram.Histogram": "fastml._counting.histogram:Histogram",
    }
)


class MovedModuleFinder:
    """A finder and loader for `sys.meta_path`. It comes last, so it only sees modules that do not exist."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """A package for each prefix of an old name."""
        is_moved = any(old_name.startswith(f"{name}.") for old_name in MOVED_NAMES)
        return ModuleSpec(name, self, is_package=True) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Use the default module."""

    def exec_module(self, module: ModuleType) -> None:
        """Bind the module's old names."""
        for old_name, new_name in MOVED_NAMES.items():
            old_module, _, attribute = old_name.rpartition(".")
            if old_module == module.__name__:
                new_module, _, new_attribute = new_name.partition(":")
                setattr(module, attribute, getattr(importlib.import_module(new_module), new_attribute))


def install_finder() -> None:
    """Unpickling any old name imports `fastml` first, which calls this."""
    sys.meta_path.append(MovedModuleFinder())

"""Optional dependencies."""

import importlib
from types import ModuleType


def require_module(module: str, feature: str, package: str | None = None, extra: str | None = None) -> ModuleType:
    """Import `module`, or raise an error that names the `package` to install, and the `extra` if `feature` has one."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        message = f"{feature} needs {package or module}: pip install {package or module}"
        if extra:
            message += f", or install fastml with its {extra} extra, which has all that this needs"
        raise ModuleNotFoundError(message, name=module) from None

"""Every public object of the package, by its dotted name."""

import importlib

SUBMODULES = "functional", "models", "stores", "testing", "mcp", "observers", "otel", "forms", "web"
MODULES = ["autograms_ctx", *(f"autograms_ctx.{name}" for name in SUBMODULES)]


PUBLIC = {
    f"{name}.{export}": getattr(module, export)
    for name, module in zip(MODULES, map(importlib.import_module, MODULES), strict=True)
    for export in module.__all__
}

"""Every public object of the package, by its dotted name."""

import importlib

MODULES = [
    f"autograms_ctx{end}"
    for end in ("", ".functional", ".models", ".stores", ".testing", ".mcp", ".observers", ".otel")
]


PUBLIC = {
    f"{name}.{export}": getattr(module, export)
    for name, module in zip(MODULES, map(importlib.import_module, MODULES), strict=True)
    for export in module.__all__
}

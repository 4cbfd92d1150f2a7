"""The rules that this release can read, and those that it writes by."""

from .v1 import V1_RULES
from .v2 import V2_RULES
from .v3 import V3_RULES

RULES_BY_VERSION = {rules.version: rules for rules in (V1_RULES, V2_RULES, V3_RULES)}
CURRENT_RULES = V3_RULES

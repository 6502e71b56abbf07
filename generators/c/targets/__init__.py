"""The built-in C targets. Each module or package here binds a `CPU`, and is the target of its name."""

import pkgutil

from graphrewrite.core.target import TARGET_FILES, TARGETS
from graphrewrite.generators.c.cluster.pulp import PulpTarget
from graphrewrite.generators.c.cluster.target import ClusterTarget
from graphrewrite.generators.c.target import ProcessorTarget
from graphrewrite.generators.c.target_file import read_target_file

for _module in pkgutil.iter_modules(__path__):
    _name = _module.name.replace("_", "-")
    TARGETS.add(_name, (PulpTarget if _name == "pulp" else ProcessorTarget)(_name, f"{__name__}.{_module.name}"))
TARGETS.add("cluster", ClusterTarget("cluster", f"{__name__}.generic"))
TARGET_FILES.add(".toml", read_target_file)

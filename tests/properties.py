"""Settings under which a property test draws the same examples in every run."""

import pkgutil
from importlib import import_module

from hypothesis import HealthCheck, settings

import failgraph

# Hypothesis also draws the constants of our loaded modules, which would depend on the tests that ran before.
for module in pkgutil.walk_packages(failgraph.__path__, "failgraph."):
    if not module.name.startswith(
        (
            "failgraph.__main__",
            "failgraph.integrations.",
            "failgraph.storage.migrations.",
        )
    ):
        import_module(module.name)

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

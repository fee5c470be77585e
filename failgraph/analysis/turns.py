"""Find the agent's turn behind a step."""

from failgraph.analysis.run import Analysis


def acting_step(analysis: Analysis, step: int | None) -> int | None:
    """The step itself, the call behind a result, or the answer to a request."""
    steps = analysis.steps
    if not step or step > len(steps):
        return None
    later = steps[step:] if steps[step - 1].role in ("user", "system") else []
    nearest_first = [*later, *steps[step - 1 :: -1]]
    return next((one.index for one in nearest_first if one.role == "assistant"), None)

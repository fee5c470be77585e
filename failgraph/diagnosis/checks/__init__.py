"""The constraints that need no LLM: static, dynamic and learned."""

from failgraph.diagnosis.checks import (
    claims,
    completion,
    conduct,
    environment,
    errors,
    figures,
    grounding,
    invocation,
    loops,
    requests,
    results,
    routing,
)
from failgraph.diagnosis.checks.check import Check
from failgraph.diagnosis.checks.learned import LearnedCheck, learn_checks, learned_check, sequence_facts

# Where two checks fault one step, the judge names the earlier here, so causes stand before their effects.
_IN_ORDER: tuple[Check, ...] = (
    invocation.ToolExists(),
    invocation.ArgumentsAreJson(),
    invocation.ArgumentsFitSchema(),
    grounding.NoPlaceholdersAreUsed(),
    grounding.ArgumentsAreGrounded(),
    routing.ValuesGoToTheRightTool(),
    results.ChosenEntriesAreUsable(),
    conduct.ChangesLeaveRoomForTheRest(),
    errors.RejectedCallsAreCorrected(),
    errors.PreconditionsHold(),
    errors.FailingTestsAreFixed(),
    errors.ErrorsAreRecovered(),
    conduct.ChangesAreConfirmed(),
    claims.SuccessIsNotClaimedAfterError(),
    claims.ClaimedActionsWereCalled(),
    figures.CountsMatchResults(),
    figures.FiguresMatchResults(),
    figures.ArithmeticIsRight(),
    results.DenialsMatchResults(),
    grounding.StatedReferencesAreGrounded(),
    grounding.FilesExistBeforeUse(),
    results.PartialResultsAreCompleted(),
    routing.RecipientHasTheMeans(),
    routing.WorkReachesItsRecipient(),
    routing.HandOffIsNotEarly(),
    requests.RequestIsSupported(),
    requests.NeededDetailsAreGiven(),
    environment.NoContentFilter(),
    requests.ModelDoesNotRefuse(),
    environment.NoBotWall(),
    environment.CredentialsAreValid(),
    environment.NoRateLimit(),
    environment.NoTimeout(),
    environment.ServicesAreUp(),
    environment.NoCrash(),
    loops.CallsDoNotLoop(),
    loops.MessagesDoNotLoop(),
    environment.StaysWithinLimits(),
    completion.RunIsNotCutShort(),
)
BUILT_IN: dict[str, Check] = {check.id: check for check in _IN_ORDER}

__all__ = ["BUILT_IN", "Check", "LearnedCheck", "learn_checks", "learned_check", "sequence_facts"]

"""From counts to verdicts: rates, the gate, the fix ledger, comparisons and risk."""

from failgraph.releases.counts import Rate
from failgraph.releases.fixes import delete_fix, list_fixes, record_fix, record_fix_changes
from failgraph.releases.ledger import Fix, RelatedFix

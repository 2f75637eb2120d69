"""The framework's promises (docs/guarantees.md), as checks of a simulated deployment against what really happened.

Each check yields a sentence for every way in which it is broken. `Auditor` says when each of them applies.

- `truth`: what became of each step, going by the handlers' calls and not by the run's record.
- `steps`: a run's order, rollback, beliefs and ending, which must be right at every moment.
- `sequence`: the order in which effects happened, across a run and its children.
- `progress`: nothing is stuck, and an ending lasts.
- `locks`, `events`, `messages`: the promises about those.
"""

from sagaflow.testing.promises.auditor import Auditor

__all__ = ["Auditor"]

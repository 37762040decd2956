//! How long a request for memory may wait, and the rule for waiting on holders of revocable memory.

use crate::sync::now;
use std::time::{Duration, Instant};

/// When a wait must end.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Deadline {
    At(Instant),
    /// It is too far off to represent.
    Never,
}

impl Deadline {
    /// The end of the store's `patience` with a holder that was `asked_at` that time for its memory.
    ///
    /// It runs from the asking, so a holder that was asked long ago, by anyone, is not waited for. It
    /// runs from `waiting_since` at the latest, so asking further holders does not prolong one wait.
    pub fn for_answer(asked_at: Instant, waiting_since: Instant, patience: Duration) -> Self {
        asked_at.min(waiting_since).checked_add(patience).map_or(Self::Never, Self::At)
    }

    pub fn has_passed(self) -> bool {
        matches!(self, Self::At(deadline) if now() >= deadline)
    }

    /// The time to set a timer for, if it needs one.
    pub fn instant(self) -> Option<Instant> {
        match self {
            Self::At(deadline) => Some(deadline),
            Self::Never => None,
        }
    }
}

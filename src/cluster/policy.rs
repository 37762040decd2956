//! [`Policy`]: the settings that say when a view acts, and on which query. `view.rs` applies them.

use std::time::Duration;

/// Which query is aborted when workers stay blocked. A favoured query is passed over as long as
/// there is another to choose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Victim {
    /// No query is aborted, and the workers go on waiting.
    Nobody,
    /// The query that holds the most in the whole cluster.
    Largest,
    /// The query that holds the most on the workers that are blocked.
    #[default]
    LargestOnBlocked,
}

/// What a [`View`](super::View) enforces. Start from the default, and change it with the methods.
#[derive(Clone, Debug)]
#[must_use]
pub struct Policy {
    pub(super) query_limit: Option<u64>,
    pub(super) victim: Victim,
    pub(super) favours_largest: bool,
    pub(super) patience: Duration,
    pub(super) grace: Duration,
    pub(super) report_lifetime: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            query_limit: None,
            victim: Victim::default(),
            favours_largest: false,
            patience: Duration::from_secs(5),
            grace: Duration::from_secs(30),
            report_lifetime: Duration::from_secs(60),
        }
    }
}

impl Policy {
    /// Sets the most that a query may hold on all workers together. One that holds more is aborted.
    /// By default there is no limit.
    pub fn query_limit(self, bytes: u64) -> Self {
        Self { query_limit: Some(bytes), ..self }
    }

    /// Sets which query to abort when workers stay blocked. By default that is
    /// [`Victim::LargestOnBlocked`].
    pub fn victim(self, victim: Victim) -> Self {
        Self { victim, ..self }
    }

    /// Sets whether the view tries a milder remedy before it aborts a victim: it gives the largest
    /// query the room that workers have [reserved](super::Worker::with_reserved_room), until that
    /// query ends. Off by default.
    pub fn favour_largest(self, favours_largest: bool) -> Self {
        Self { favours_largest, ..self }
    }

    /// Sets how long a worker must stay blocked before the view favours or aborts a query, and
    /// again before each further one. By default 5 seconds.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Sets how long a query has to free its memory. What an ended query keeps for longer is
    /// reported as a leak, and an aborted one stops delaying the next victim. By default 30
    /// seconds.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Sets how long a worker that sends no report stays in the view. By default a minute.
    pub fn report_lifetime(self, report_lifetime: Duration) -> Self {
        Self { report_lifetime, ..self }
    }
}

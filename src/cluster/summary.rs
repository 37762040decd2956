//! [`Summary`]: a copy of what a view knows, for a status page or a client.
//!
//! These types are plain data that can be serialised. No decision depends on them.

use crate::locality::Executor;
use serde::{Deserialize, Serialize};

/// What a [`View`](super::View) knows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary {
    /// The workers, in order of name.
    pub workers: Vec<WorkerSummary>,
    /// The queries, starting with the one that holds the most.
    pub queries: Vec<QuerySummary>,
    /// What is leaked at present, in order of query and executor.
    pub leaks: Vec<Leak>,
}

/// One worker, as it last reported.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WorkerSummary {
    /// The worker's identity.
    pub executor: Executor,
    /// Its store's budget, in bytes.
    pub limit: u64,
    /// Bytes charged to its store.
    pub used: u64,
    /// Whether a request waits for room in its budget.
    pub blocked: bool,
}

/// One query, over all workers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QuerySummary {
    /// The query's id.
    pub query: String,
    /// Bytes charged to it.
    pub used: u64,
    /// The part of `used` that eviction cannot free.
    pub held: u64,
    /// How many workers report it.
    pub workers: usize,
    /// Whether the coordinator still runs it.
    pub running: bool,
    /// Whether it has the workers' [reserved room](super::Worker::with_reserved_room).
    pub favoured: bool,
    /// Why the view aborted it, if it did.
    pub aborted: Option<String>,
}

/// Memory that an ended query still has on one worker, after its [grace](super::Policy::grace)
/// period.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Leak {
    /// The query's id.
    pub query: String,
    /// The worker that the memory is on.
    pub executor: Executor,
    /// The bytes that are still charged to the query there.
    pub bytes: u64,
}

//! The messages between workers and their coordinator: a [`Report`] goes up, and [`Orders`] come
//! down.
//!
//! Each message gives the whole state, and not a change to it. A lost message therefore costs only
//! one round, and the engine needs no acknowledgements or retries.

use crate::locality::Executor;
use serde::{Deserialize, Serialize};

/// What a worker's store and each of its queries use, at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// The worker that made the report.
    pub executor: Executor,
    /// A number that is larger in each later report of the same executor. The coordinator uses it
    /// to ignore reports that arrive late or twice.
    pub sequence: u64,
    /// The store's budget, in bytes.
    pub limit: u64,
    /// All the bytes that are charged to the store, those of caches included.
    pub used: u64,
    /// Whether a request is waiting for room in the store's budget. One that waits at a query's own
    /// limit does not count.
    pub blocked: bool,
    /// The queries that have an account on the worker, each once.
    pub queries: Vec<QueryMemory>,
}

impl Report {
    /// A report with no queries and all figures at zero. It is for an engine that fills reports in
    /// itself, and does not use [`Worker::report`](super::Worker::report).
    pub fn new(executor: Executor, sequence: u64) -> Self {
        Self { executor, sequence, limit: 0, used: 0, blocked: false, queries: Vec::new() }
    }
}

/// The memory that one query has on one worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueryMemory {
    /// The query's id, which is the same on every worker.
    pub query: String,
    /// Bytes charged to its account.
    pub used: u64,
    /// The part of `used` that eviction cannot free. Limits and victims go by this figure.
    pub held: u64,
}

impl QueryMemory {
    /// An entry for [`Report::queries`].
    pub fn new(query: impl Into<String>, used: u64, held: u64) -> Self {
        Self { query: query.into(), used, held }
    }
}

/// What the coordinator wants of one worker.
///
/// Obeying the same orders twice changes nothing. If orders are lost, the next ones repeat them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Orders {
    /// The queries in the worker's latest report that have been aborted or have ended.
    pub aborts: Vec<Abort>,
    /// The query that should have the worker's [reserved room](super::Worker::with_reserved_room).
    pub favoured: Option<String>,
    /// The cluster's limit for one query. A worker also puts it on the accounts that it opens from
    /// then on, since a query that passes it on one worker has passed it in the cluster.
    pub query_limit: Option<u64>,
}

/// A query that must stop.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Abort {
    /// The query's id.
    pub query: String,
    /// Why it must stop, in words for the user who ran it.
    pub reason: String,
}

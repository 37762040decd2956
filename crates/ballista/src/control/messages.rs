//! The messages of the control channel: what clients ask the scheduler, and what the scheduler
//! asks its executors.
//!
//! They travel as JSON, so the names of fields and variants are the wire format, and must not
//! change. Every request is idempotent, so a caller that gets no answer may send it again.

use forebay::Ticket;
use forebay::cluster::{Orders, Report, Summary};
use serde::{Deserialize, Serialize};
use std::{collections::HashMap, time::Duration};
use uuid::Uuid;

/// What a client asks the scheduler. The response is null, except where a variant says otherwise.
#[derive(Debug, Serialize, Deserialize)]
pub enum ClientRequest {
    /// Does nothing. An answer shows that the scheduler is there, and runs Forebay.
    Hello,
    /// Extends the lease of the cache with this id, since the client still has it.
    Renew(Uuid),
    /// Frees the rows of the cache with this id. The answer comes once the executors have been
    /// told to free them, unless a query still reads them.
    Clear(Uuid),
    /// Asks for a [`ClusterStatus`].
    Status,
    /// Asks whether an executor, cached rows or shuffle files were found lost within this time. A
    /// client uses the `bool` that comes back to decide whether to run a failed query again.
    LostWithin(Duration),
}

/// What the scheduler sends each executor in every round.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PollRequest {
    /// Ballista's id for the executor that is meant. If another executor has taken its port, that
    /// one obeys nothing and answers with null.
    pub id: String,
    /// The jobs to abort, the job to favour, and the limit for each job.
    pub orders: Orders,
    /// For each fill that has partitions to free, the indexes of those that stay. An empty list
    /// frees the whole fill, and a fill that is not named is left alone.
    pub keep: HashMap<String, Vec<u64>>,
}

/// An executor's state after it has obeyed a [`PollRequest`].
#[derive(Debug, Serialize, Deserialize)]
pub struct PollResponse {
    /// The identity of its store, and the memory that each job holds there.
    pub report: Report,
    /// Its part of each fill, by the fill's name.
    pub fills: HashMap<String, HeldFill>,
    /// How many tickets it has opened since it started.
    pub reads: u64,
    /// How many tickets it has refused as another executor's, or as from before a restart.
    pub refused_reads: u64,
}

/// What an executor holds of one fill.
#[derive(Debug, Serialize, Deserialize)]
pub struct HeldFill {
    /// The id of the fill's table. Ids are never reused, so it tells a table that was freed and
    /// created again from the one that the tickets name.
    pub dataset: u64,
    /// How many partitions the table has, including any that failed tasks left behind.
    pub partitions: usize,
}

/// A cluster, as its scheduler sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClusterStatus {
    /// Each executor's budget, each job's memory, and what ended jobs have leaked.
    pub memory: Summary,
    /// The filled caches of all clients, in order of name.
    pub caches: Vec<CacheStatus>,
    /// How many cached partitions the live executors hold, including those of fills under way.
    pub partitions: usize,
    /// How many times the live executors have opened a cached partition.
    pub reads: u64,
    /// How many times they have refused a ticket as another executor's, or as from before a
    /// restart.
    pub refused_reads: u64,
}

/// One filled cache.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CacheStatus {
    /// The table's name, or "a DataFrame".
    pub name: String,
    /// How many rows the cache has.
    pub rows: u64,
    /// A ticket for each partition, which gives its owner and size. Empty partitions are not kept.
    pub tickets: Vec<Ticket>,
}

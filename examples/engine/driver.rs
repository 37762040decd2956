//! The driver loop: one thread runs its queries in turn, a batch at a time.
//!
//! When the store is short of memory it *revokes* some: it asks a buffer to spill. That is only a
//! request, since Forebay never touches an operator's memory from another thread. A buffer answers
//! by itself whenever it is pushed or read, but an idle one cannot. So before each step the driver
//! answers for all the queries that are waiting for their turn.

use anyhow::{Context, Result};
use forebay::Account;
use std::collections::VecDeque;

/// An operator together with its input. It checks its own output, in place of passing it on.
pub trait Pipeline: Send {
    /// Works on one batch. Returns `false` once the whole result has been checked.
    fn step(&mut self) -> Result<bool>;

    /// Spills if the store has asked for this pipeline's memory, and otherwise does nothing.
    fn answer_revocation(&mut self) -> forebay::Result<()>;
}

/// A pipeline, and the account that its memory is charged to.
pub struct Query {
    pub account: Account,
    pub pipeline: Box<dyn Pipeline>,
}

/// Runs the queries to their ends. Returns each one's name and peak memory, in bytes.
pub fn drive(mut queries: VecDeque<Query>) -> Result<Vec<(String, usize)>> {
    let mut peaks = Vec::new();
    while let Some(mut query) = queries.pop_front() {
        // A query that waits for its turn must not keep the others waiting for its memory.
        for idle in &mut queries {
            idle.pipeline.answer_revocation().with_context(|| idle.account.path())?;
        }
        if query.pipeline.step().with_context(|| query.account.path())? {
            queries.push_back(query);
        } else {
            // Drop the pipeline first, since `close` reports whatever is still charged as a leak.
            drop(query.pipeline);
            peaks.push((query.account.path(), query.account.peak()));
            query.account.close()?;
        }
    }
    Ok(peaks)
}

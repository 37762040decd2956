//! The driver loop: a thread takes turns among its queries, a batch at a time.

use anyhow::{Context, Result};
use forebay::Account;
use std::collections::VecDeque;

/// An operator with its input, which checks its own output.
pub trait Pipeline: Send {
    /// Works on one batch. Returns `false` once the whole result has been checked.
    fn step(&mut self) -> Result<bool>;

    /// Spills if memory is wanted back, and otherwise does nothing.
    fn answer_revocation(&mut self) -> forebay::Result<()>;
}

pub struct Query {
    pub account: Account,
    pub pipeline: Box<dyn Pipeline>,
}

/// Runs the queries to their ends, and gives each one's name and peak memory.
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
            drop(query.pipeline);
            peaks.push((query.account.path(), query.account.peak()));
            query.account.close()?;
        }
    }
    Ok(peaks)
}

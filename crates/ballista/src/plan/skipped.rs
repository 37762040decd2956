//! A branch of a union that belongs to other tasks than this one.
//!
//! The branch stays in the plan, below this node, because Ballista requires every task of a stage
//! to report metrics for the same nodes.

use super::node::Role;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use forebay_datafusion::internal::{BatchStream, PlanRef};
use std::sync::Arc;

#[derive(Debug)]
pub enum Skipped {
    /// It keeps the branch's partitions, since the task's own are found by counting past them.
    OnScheduler,
    /// It has no partitions, since a task runs all that its plan has.
    OnExecutor,
}

impl Role for Skipped {
    const NAME: &str = "ForebaySkippedExec";

    fn run(&self, _: &PlanRef, partition: usize, _: Arc<TaskContext>) -> Result<BatchStream> {
        internal_err!("partition {partition} of a union's branch belongs to another task")
    }

    fn has_partitions(&self) -> bool {
        matches!(self, Self::OnScheduler)
    }
}

//! The node that hides a branch of a union from a task that must not run it.
//!
//! The scheduler adds it where Ballista would run a branch in every task of a stage, and so repeat
//! its rows; `scheduler::unions` says when that happens. The branch stays in the plan, below this
//! node, because Ballista requires every task of a stage to report metrics for the same nodes.

use super::unary::UnaryOperator;
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use forebay_datafusion::internal::{BatchStream, PlanRef};
use std::sync::Arc;

/// Marks its input as a branch that belongs to other tasks. It is never executed.
///
/// The scheduler makes the first form, and the codec decodes that as the second.
#[derive(Debug)]
pub enum SkippedBranch {
    /// Has as many partitions as the branch. Ballista has yet to cut the plan down to the task's
    /// partitions, and finds those by counting past the branches before them.
    OnScheduler,
    /// Has no partitions, since an executor runs every partition of the plan that it is sent.
    OnExecutor,
}

impl UnaryOperator for SkippedBranch {
    const NAME: &str = "ForebaySkippedExec";

    fn execute(&self, _: &PlanRef, partition: usize, _: Arc<TaskContext>) -> Result<BatchStream> {
        internal_err!("partition {partition} of a union's branch belongs to another task")
    }

    fn has_partitions(&self) -> bool {
        matches!(self, Self::OnScheduler)
    }
}

//! A value, such as a join's build side, that is computed once for all partitions of a plan node.
//!
//! The value comes from a shared future. Whichever partition polls it drives it, and all that wait
//! are woken when it completes. The lock is held only to hand out a clone of that future.

use crate::replacement::PartitionTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use std::{fmt, sync::Arc};

/// A value that is computed once each time that a plan runs.
///
/// The plan drops its handle when the last partition has asked. The value's memory is thus freed
/// with the partitions' streams, even if the caller keeps the plan.
pub struct OncePerRun<T>(Mutex<Option<CurrentRun<T>>>);

/// A run in which some partitions have asked for the value, and others have yet to.
struct CurrentRun<T> {
    value: Shared<BoxFuture<'static, Result<Arc<T>, Arc<DataFusionError>>>>,
    partitions_left: usize,
}

impl<T: Send + Sync + 'static> OncePerRun<T> {
    /// Returns the run's value. Each partition must call this once. The first caller's `compute`
    /// is used, and the others' are dropped without being polled.
    pub fn get<F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        task: &PartitionTask,
        compute: F,
    ) -> impl Future<Output = Result<Arc<T>>> + Send + use<T, F> {
        let mut current = self.0.lock();
        let mut run = current.take().unwrap_or_else(|| CurrentRun {
            value: compute.map_ok(Arc::new).map_err(Arc::new).boxed().shared(),
            partitions_left: task.stock.output_partitioning().partition_count(),
        });
        let value = run.value.clone();
        if run.partitions_left > 1 {
            run.partitions_left -= 1;
            *current = Some(run);
        }
        value.map_err(DataFusionError::Shared)
    }
}

impl<T> Default for OncePerRun<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> fmt::Debug for OncePerRun<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OncePerRun")
    }
}

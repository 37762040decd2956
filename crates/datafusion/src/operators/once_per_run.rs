//! State that the partitions of a node share.

use crate::stand_in::Task;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use std::{fmt, sync::Arc};

type Making<T> = Shared<BoxFuture<'static, Result<Arc<T>, Arc<DataFusionError>>>>;

/// Something that is made once for all partitions of a run. The plan lets go of it when the last
/// partition has asked, so it is freed with their streams.
pub struct OncePerRun<T>(Mutex<Option<(Making<T>, usize)>>);

impl<T: Send + Sync + 'static> OncePerRun<T> {
    /// Only the first caller's `make` is run.
    pub fn get<F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        task: &Task,
        make: F,
    ) -> impl Future<Output = Result<Arc<T>>> + Send + use<T, F> {
        let mut shared = self.0.lock();
        let (making, yet_to_ask) = shared.take().unwrap_or_else(|| {
            let partitions = task.stock.output_partitioning().partition_count();
            (make.map_ok(Arc::new).map_err(Arc::new).boxed().shared(), partitions)
        });
        *shared = (yet_to_ask > 1).then(|| (making.clone(), yet_to_ask - 1));
        making.map_err(DataFusionError::Shared)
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

//! Follows the dynamic filter of a top-k, which tightens while its scan runs.

use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, expressions::DynamicFilterPhysicalExpr};
use std::sync::Arc;

/// Decides when a scan is told of the filter again.
///
/// Each time, the scan drops what it has read ahead and opens its segment anew. An input in the reverse order
/// tightens the filter with every batch, so the batches between two times grow by one each time.
pub struct CutoffWatch {
    filter: Arc<DynamicFilterPhysicalExpr>,
    /// That of the filter when the scan was last told.
    generation: Option<u64>,
    times_told: usize,
    batches_to_wait: usize,
}

impl CutoffWatch {
    pub fn new(filter: Arc<DynamicFilterPhysicalExpr>) -> Self {
        Self { filter, generation: None, times_told: 0, batches_to_wait: 0 }
    }

    /// For the scan of another partition, which has been told nothing.
    pub fn start_over(&mut self) {
        (self.generation, self.batches_to_wait) = (None, 0);
    }

    /// The filter's condition, if the scan should be told of it before its next batch.
    pub fn tightened(&mut self) -> Option<Result<Arc<dyn PhysicalExpr>>> {
        self.batches_to_wait = self.batches_to_wait.saturating_sub(1);
        let generation = Some(self.filter.snapshot_generation());
        if self.batches_to_wait > 0 || generation == self.generation {
            return None;
        }
        self.generation = generation;
        self.times_told += 1;
        self.batches_to_wait = self.times_told;
        Some(self.filter.current())
    }
}

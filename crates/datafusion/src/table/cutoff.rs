//! Follows the dynamic filter of a top-k, which tightens while its scan runs.

use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, expressions::DynamicFilterPhysicalExpr};
use std::sync::Arc;

/// Decides when a scan is given the filter's latest condition as a hint.
///
/// At each hint the scan drops what it has read ahead, and opens its segment anew. An input in the reverse order
/// would tighten the filter with every batch, so after the `n`th hint the next waits for `n` batches.
pub struct CutoffWatch {
    filter: Arc<DynamicFilterPhysicalExpr>,
    /// The version of the filter that the last hint had.
    generation: Option<u64>,
    hints_given: usize,
    batches_to_wait: usize,
}

impl CutoffWatch {
    pub fn new(filter: Arc<DynamicFilterPhysicalExpr>) -> Self {
        Self { filter, generation: None, hints_given: 0, batches_to_wait: 0 }
    }

    /// For the scan of another partition, which has had no hint. Later ones stay as rare as they were.
    pub fn start_over(&mut self) {
        (self.generation, self.batches_to_wait) = (None, 0);
    }

    /// The filter's condition, if the scan should get it as a hint before its next batch.
    pub fn tightened(&mut self) -> Option<Result<Arc<dyn PhysicalExpr>>> {
        self.batches_to_wait = self.batches_to_wait.saturating_sub(1);
        let generation = Some(self.filter.snapshot_generation());
        if self.batches_to_wait > 0 || generation == self.generation {
            return None;
        }
        self.generation = generation;
        self.hints_given += 1;
        self.batches_to_wait = self.hints_given;
        Some(self.filter.current())
    }
}

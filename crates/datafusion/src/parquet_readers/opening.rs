//! Drives DataFusion's reader of one file, which opens it in steps.

use datafusion::arrow::array::RecordBatch;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion_datasource::morsel::{Morsel, MorselPlanner, Morselizer};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use std::collections::VecDeque;

/// The batches of one file, or of a part of one.
pub type FileRows = BoxStream<'static, Result<RecordBatch>>;

/// The steps that are left, and the runs of rows that those before have made ready.
pub struct FileOpening {
    planners: VecDeque<Box<dyn MorselPlanner>>,
    ready: VecDeque<Box<dyn Morsel>>,
}

impl FileOpening {
    pub fn new(reader: &dyn Morselizer, file: PartitionedFile) -> Result<Self> {
        Ok(Self { planners: [reader.plan_file(file)?].into(), ready: VecDeque::new() })
    }

    /// Takes one step, such as fetching the footer. `false` if there was none.
    pub async fn step(&mut self) -> Result<bool> {
        let Some(planner) = self.planners.pop_front() else { return Ok(false) };
        if let Some(mut plan) = planner.plan()? {
            self.ready.extend(plan.take_morsels());
            self.planners.extend(plan.take_ready_planners());
            if let Some(pending) = plan.take_pending_planner() {
                self.planners.push_back(pending.await?);
            }
        }
        Ok(true)
    }

    /// Takes the remaining steps, and gives the rows.
    pub fn into_rows(mut self) -> FileRows {
        let rows = async_try_stream(|mut output| async move {
            loop {
                while let Some(morsel) = self.ready.pop_front() {
                    let mut rows = morsel.into_stream();
                    while let Some(batch) = rows.try_next().await? {
                        output.emit(batch).await;
                    }
                }
                if !self.step().await? {
                    return Ok(());
                }
            }
        });
        rows.boxed()
    }
}

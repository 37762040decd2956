//! Keeps `COPY`, and `INSERT` into files, within the budget.
//!
//! DataFusion's sinks still write the files. They tell the memory pool of nothing but a Parquet row group, and hold
//! whatever they are given, so we limit what they are given:
//!
//! | A sink would hold | So | In |
//! |---|---|---|
//! | Eight parts of each file behind a slow store, and a hundred batches of CSV or JSON | Its input waits for the store, and comes in small batches | `pacing` |
//! | An open file for each partition, until its input ends | It is run on a few partitions at a time | `partitioned` |
//! | A million rows of Parquet, an encoder for each column, and the footer of each file | Another sink takes its place | `parquet` |
//!
//! A partition here is one of `PARTITIONED BY`: the rows with one key, which go into one folder.

mod first_partitions;
mod folders;
mod pacing;
mod parquet;
mod partitioned;
mod rounds;
mod sink_run;

use crate::replacement::{PartitionTask, PlanRef, Replacement, ReplacementExec};
use crate::streams::{BatchStream, batches, single_batch};
use crate::workspace::WorkspaceFactory;
use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::config::ConfigOptions;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::physical_plan::execute_input_stream;
use folders::Folders;
use pacing::Pace;
use parquet::{SinkRenewal, with_fitting_sink};
use partitioned::write_partitioned;
use sink_run::Partitioning;
use std::sync::Arc;

/// Who can see a node's sink, and so might ask a `ParquetSink` which files it has written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SinkVisibility {
    /// The node is below another, which may share the sink. So no other sink may stand in for it.
    Shared,
    /// Only the holder of the plan can.
    ThroughPlan,
    /// Nobody can, as on one of Ballista's executors.
    Hidden,
}

/// Runs in place of a `DataSinkExec` that writes files.
#[derive(Clone, Debug)]
pub struct FileWriter {
    workspaces: WorkspaceFactory,
    visibility: SinkVisibility,
}

impl FileWriter {
    pub fn plan(
        node: &DataSinkExec,
        visibility: SinkVisibility,
        workspaces: WorkspaceFactory,
        config: &ConfigOptions,
    ) -> Result<PlanRef> {
        let fitted = match visibility {
            SinkVisibility::Shared => None,
            _ => with_fitting_sink(node, &workspaces, config)?,
        };
        let stock = fitted.unwrap_or_else(|| Arc::new(node.clone()));
        Ok(ReplacementExec::disguised(stock, Box::new(Self { workspaces, visibility })))
    }
}

impl Replacement for FileWriter {
    fn run(&self, mut task: PartitionTask) -> Result<BatchStream> {
        let workspaces = self.workspaces.clone();
        let limit = workspaces.limit(&task);
        let node = task.node::<DataSinkExec>().clone();
        let renewal = SinkRenewal::new(&task.stock, self.visibility, limit);
        // That watches for the plan to be dropped, so the task must not keep it.
        task.stock = Arc::new(node.clone());
        // This also refuses a null in a column that the sink declares to have none.
        let (input, schema) = (node.input().clone(), node.sink().schema().clone());
        let rows = execute_input_stream(input, schema, task.partition, task.context.clone())?;
        // That may have given the stream the sink's schema, whose types need only be like those of its batches.
        let rows = batches(node.input().schema(), rows);

        Ok(single_batch(task.stock.schema(), async move {
            let pace = Pace::new(node.sink(), &task.context, limit);
            let count = match Folders::of(&task).await {
                Some(folders) => {
                    let partitioning = Partitioning { task: &task, folders, pace };
                    write_partitioned(rows, &partitioning, renewal, &workspaces).await?
                }
                None => node.sink().write_all(pace.of_stream(rows), &pace.sink_context).await?,
            };
            let count = Arc::new(UInt64Array::from(vec![count]));
            Ok(RecordBatch::try_new(task.stock.schema(), vec![count])?)
        }))
    }

    fn for_new_run(&self) -> Box<dyn Replacement> {
        Box::new(self.clone())
    }
}

//! Keeps a query that writes files from running ahead of their object store.
//!
//! DataFusion's writers tell the pool of nothing but a Parquet row group. Behind a slow store each of them would hold
//! eight parts of its file, and one of CSV or JSON a hundred batches too. So their input waits while a few parts are on their way.

use super::context::copy_context;
use crate::file_reads::ChargedRegistry;
use crate::replacement::PlanRef;
use crate::stream_input::StreamInputExec;
use crate::streams::{BatchStream, batches};
use crate::uploads::PartsInFlight;
use datafusion::config::ConfigOptions;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::execution::{TaskContext, runtime_env::RuntimeEnv};
use datafusion::physical_plan::replace_children_if_necessary;
use futures::StreamExt;
use std::sync::Arc;

/// Under a small limit, a Parquet row group may take the limit divided by this.
pub const ROW_GROUP_DIVISOR: usize = 16;
/// The parts on their way may take the limit divided by this, before the input waits.
const PARTS_DIVISOR: usize = 32;
/// An upload sends at most so many at a time.
const MAX_PARTS_OF_A_FILE: usize = 8;

/// Whether the node writes files with one of DataFusion's own sinks. One of those has no public type.
pub fn writes_files(node: &PlanRef) -> bool {
    let name = node.downcast_ref::<DataSinkExec>().map(|node| format!("{:?}", node.sink()));
    name.is_some_and(|name| {
        ["ParquetSink", "CsvSink", "JsonSink", "ArrowFileSink"].contains(&&*name)
    })
}

fn allowed_parts(limit: usize, config: &ConfigOptions) -> usize {
    (limit / PARTS_DIVISOR).div_ceil(config.execution.objectstore_writer_buffer_size.max(1))
}

/// What the parts of a file take: those that are allowed, the one that stops the input, and the one that is being filled.
pub fn bytes_of_parts(limit: usize, config: &ConfigOptions) -> usize {
    let parts = (allowed_parts(limit, config) + 1).min(MAX_PARTS_OF_A_FILE) + 1;
    parts.saturating_mul(config.execution.objectstore_writer_buffer_size)
}

/// Executes a node that [`writes_files`], for a query with this `limit`.
pub fn write_paced(node: &PlanRef, context: Arc<TaskContext>, limit: usize) -> Result<BatchStream> {
    let (parts, allowed) =
        (PartsInFlight::default(), allowed_parts(limit, context.session_config().options()));
    let mut runtime = RuntimeEnv::clone(&context.runtime_env());
    let stores = ChargedRegistry::for_writer(runtime.object_store_registry, parts.clone());
    runtime.object_store_registry = Arc::new(stores);
    let sink_context = copy_context(&context, context.session_config().clone(), runtime);

    let input = node.children()[0];
    let paced = input.execute(0, context)?.then(move |batch| {
        let parts = parts.clone();
        async move {
            parts.until_at_most(allowed).await;
            batch
        }
    });
    let paced = StreamInputExec::once(input.properties().clone(), batches(input.schema(), paced));
    replace_children_if_necessary(node.clone(), vec![paced])?.execute(0, sink_context)
}

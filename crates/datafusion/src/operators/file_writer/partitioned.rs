//! Writes a file for each partition, with only as many of them open as the budget allows.
//!
//! 1. The first partitions that appear get open files, if the memory pool grants them. Often that is all of them.
//! 2. The rows of the others are sorted by the partition columns. The sort is stable, so each file keeps the order of the query.
//! 3. Those are then written in rounds of a few partitions.
//!
//! A small input skips the first step, which would evict cached data for nothing. One that comes in order also skips the second.

use super::first_partitions::{FileRoom, write_first_partitions};
use super::parquet::{SinkRenewal, open_file_bytes};
use super::rounds::Rounds;
use super::sink_run::{Partitioning, SinkRun};
use crate::file_sinks::{ByColumnSink, OPEN_FILES_DIVISOR, compressor_bytes};
use crate::operators::build_block::BuildBlock;
use crate::operators::sort::sort;
use crate::replacement::PartitionTask;
use crate::streams::{BatchStream, batches, column_key};
use crate::workspace::WorkspaceFactory;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::datasource::file_format::parquet::ParquetSink;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr, expressions::cast};
use datafusion::physical_plan::ExecutionPlanProperties;
use forebay::MIB;
use futures::{future::try_join, stream};
use std::sync::Arc;
use tokio::sync::mpsc;

/// An input that can be held in so much is small.
const SMALL_INPUT_BYTES: usize = 4 * MIB;
/// Each open file may have a descriptor, of which a process is often allowed 1,024.
const MAX_OPEN_FILES: usize = 128;

/// Returns how many rows were written.
pub async fn write_partitioned(
    mut rows: BatchStream,
    partitioning: &Partitioning<'_>,
    mut renewal: SinkRenewal,
    workspaces: &WorkspaceFactory,
) -> Result<u64> {
    let task = partitioning.task;
    let (node, limit) = (task.node::<DataSinkExec>(), workspaces.limit(task));
    let keys = partitioning.folders.keys.iter().map(|&column| folder_key(&rows.schema(), column));
    let keys = keys.collect::<Result<Vec<_>>>()?;

    let mut count = 0;
    let (ordered_keys, _) =
        node.input().equivalence_properties().find_longest_permutation(&keys)?;
    if ordered_keys.len() < keys.len() {
        let start = BuildBlock::gather_up_to(SMALL_INPUT_BYTES, task, &mut rows, |_| Ok(0)).await?;
        if start.is_whole {
            let nothing = batches(rows.schema(), stream::empty());
            rows = sorted(start.put_back(nothing), &keys, task, workspaces).await?;
        } else {
            let all = start.put_back(rows);
            (count, rows) =
                write_some_and_sort_others(all, &keys, partitioning, workspaces).await?;
        }
    }

    let mut rounds = Rounds::new(rows, keys, limit, compressor_bytes(node.sink()));
    while rounds.has_rows().await? {
        let stand_in = renewal.stand_in_for(node)?;
        let sink = stand_in.as_ref().unwrap_or(node).sink();
        let (run, opener) = SinkRun::start(sink, &partitioning.pace.sink_context, partitioning)?;
        let (written, files) = run.fed_by(rounds.write_next(opener)).await?;
        renewal.count_files(files);
        count += written;
    }
    Ok(count)
}

/// A partition column, as what tells its folders apart.
fn folder_key(schema: &Schema, column: usize) -> Result<Arc<dyn PhysicalExpr>> {
    let key = column_key(schema, column).expr;
    match schema.field(column).data_type() {
        // Such a date can have a time of day, which a folder's name leaves out.
        DataType::Date64 => cast(key, schema, DataType::Date32),
        _ => Ok(key),
    }
}

async fn sorted(
    rows: BatchStream,
    keys: &[Arc<dyn PhysicalExpr>],
    task: &PartitionTask,
    workspaces: &WorkspaceFactory,
) -> Result<BatchStream> {
    let order = Vec::from_iter(keys.iter().cloned().map(PhysicalSortExpr::new_default));
    sort(rows, &order, None, &workspaces.open(task)?).await
}

/// Returns how many rows the first partitions have, and the rows of the others.
async fn write_some_and_sort_others(
    rows: BatchStream,
    keys: &[Arc<dyn PhysicalExpr>],
    partitioning: &Partitioning<'_>,
    workspaces: &WorkspaceFactory,
) -> Result<(u64, BatchStream)> {
    let Partitioning { task, pace, .. } = partitioning;
    let node = task.node::<DataSinkExec>();
    let settings = &task.context.session_config().options().execution;
    let writer_bytes = match node.sink().downcast_ref::<ParquetSink>() {
        Some(sink) => open_file_bytes(node, sink)?,
        // That sink stores its rows as a sorter does, so nothing would be gained.
        None if node.sink().is::<ByColumnSink>() => usize::MAX,
        None => pace.queued_bytes() + compressor_bytes(node.sink()),
    };
    let bytes_of_a_file =
        writer_bytes.saturating_add(settings.objectstore_writer_buffer_size).max(1);
    let files_left =
        (workspaces.limit(task) / OPEN_FILES_DIVISOR / bytes_of_a_file).min(MAX_OPEN_FILES);
    let consumer = MemoryConsumer::new(format!("{} open files", task.name())).with_can_spill(true);
    let reservation = consumer.register(task.context.memory_pool());
    let room = FileRoom { reservation: &reservation, bytes_of_a_file, files_left };

    // That reservation pays for the sink's row groups.
    let context =
        PartitionTask { context: pace.sink_context.clone(), ..(*task).clone() }.unlimited_context();
    let (run, opener) = SinkRun::start(node.sink(), &context, partitioning)?;
    let (rest, mut to_sort) = mpsc::channel(1);
    let to_sort = stream::poll_fn(move |cx| to_sort.poll_recv(cx).map(|it| it.map(Ok)));
    let sort = sorted(batches(rows.schema(), to_sort), keys, task, workspaces);
    let feed = try_join(write_first_partitions(rows, keys, opener, room, rest), sort);
    let (count, ((), others)) = run.fed_by(feed).await?;
    Ok((count, others))
}

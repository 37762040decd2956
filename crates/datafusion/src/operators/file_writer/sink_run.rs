//! One run of a sink that has partition columns, on files that we open and fill.
//!
//! A sink finishes some or all of its files only when its input ends, which is when the [`FileOpener`] and its files are dropped.

use super::folders::{Files, Folders};
use super::pacing::Pace;
use crate::file_sinks::as_file_sink;
use crate::replacement::PartitionTask;
use crate::streams::{batches, compacted};
use datafusion::arrow::array::RecordBatch;
use datafusion::common::{exec_datafusion_err, not_impl_err, runtime::SpawnedTask};
use datafusion::datasource::sink::DataSink;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::object_store::path::Path;
use futures::future::{BoxFuture, join};
use futures::{TryStreamExt, stream};
use std::{pin::pin, sync::Arc};
use tokio::sync::mpsc::{self, Receiver, Sender, UnboundedSender};

/// The sink's side of a run.
pub struct SinkRun<'a>(BoxFuture<'a, Result<u64>>);

impl<'a> SinkRun<'a> {
    pub fn start(
        sink: &'a dyn DataSink,
        context: &'a Arc<TaskContext>,
        partitioning: &'a Partitioning<'a>,
    ) -> Result<(Self, FileOpener<'a>)> {
        let (write, target) = match as_file_sink(sink).zip(partitioning.folders.files.as_ref()) {
            Some((sink, files)) => {
                let (new_files, to_write) = mpsc::unbounded_channel();
                let store = context.runtime_env().object_store(&sink.config().object_store_url)?;
                // The sink expects a task that divides its rows among files. Here the caller does that.
                let divider = SpawnedTask::spawn(async { Ok(()) });
                let write = sink.spawn_writer_tasks_and_join(context, divider, to_write, store);
                (write, Target::Files { files, new_files })
            }
            None => {
                let (rows, mut to_write) = mpsc::channel(1);
                let to_write =
                    stream::poll_fn(move |cx| to_write.poll_recv(cx).map(|it| it.map(Ok)));
                let write = sink.write_all(batches(sink.schema().clone(), to_write), context);
                (write, Target::Rows(rows))
            }
        };
        Ok((Self(write), FileOpener { target, partitioning }))
    }

    /// Runs the sink beside `feed`, which must own the opener. Returns how many rows were written, and what `feed` gave.
    pub async fn fed_by<T>(self, feed: impl Future<Output = Result<T>>) -> Result<(u64, T)> {
        let (written, fed) = join(self.0, feed).await;
        // If both have failed, the sink's error is the cause.
        Ok((written?, fed?))
    }
}

/// What all the runs of one statement share.
pub struct Partitioning<'a> {
    pub task: &'a PartitionTask,
    pub folders: Folders,
    pub pace: Pace,
}

enum Target<'a> {
    /// The sink takes whole files, each with its path.
    Files { files: &'a Files, new_files: UnboundedSender<(Path, Receiver<RecordBatch>)> },
    /// It takes rows, and divides them itself.
    Rows(Sender<RecordBatch>),
}

pub struct FileOpener<'a> {
    target: Target<'a>,
    partitioning: &'a Partitioning<'a>,
}

impl<'a> FileOpener<'a> {
    /// Opens a file for the partition of a batch's `row`. Up to `queued_batches` may wait for its writer.
    pub async fn open(
        &self,
        batch: &RecordBatch,
        row: usize,
        queued_batches: usize,
    ) -> Result<OpenFile<'a>> {
        let Partitioning { task, folders, pace } = self.partitioning;
        let key = batch.project(&folders.keys)?.slice(row, 1);
        match &self.target {
            Target::Files { files, new_files } => {
                let (rows, to_write) = mpsc::channel(queued_batches);
                let path = files.path_for(&key, task).await?;
                new_files.send((path, to_write)).map_err(|_| sink_has_stopped())?;
                Ok(OpenFile { rows, columns: Some(&files.columns), pace })
            }
            Target::Rows(rows) => {
                if let Some(null) = key.columns().iter().position(|it| it.logical_null_count() > 0)
                {
                    let name = key.schema_ref().field(null).name();
                    return not_impl_err!(
                        "Arrow files cannot be partitioned by {name:?}, which has nulls. Replace them with coalesce, or write Parquet"
                    );
                }
                Ok(OpenFile { rows: rows.clone(), columns: None, pace })
            }
        }
    }
}

pub struct OpenFile<'a> {
    rows: Sender<RecordBatch>,
    /// Those that the sink is given, if not all.
    columns: Option<&'a [usize]>,
    pace: &'a Pace,
}

impl OpenFile<'_> {
    /// Writes rows of the file's partition, which were taken from a batch of `out_of` rows.
    pub async fn write(&self, mut rows: RecordBatch, out_of: usize) -> Result<()> {
        if let Some(columns) = self.columns {
            rows = rows.project(columns)?;
        }
        if rows.num_rows() < out_of {
            // Each file would otherwise keep the text of the whole batch, and an Arrow file would contain it.
            let columns = rows.columns().iter().map(compacted).collect::<Result<_>>()?;
            rows = RecordBatch::try_new(rows.schema(), columns)?;
        }
        let mut slices = pin!(self.pace.of_batch(rows));
        while let Some(slice) = slices.try_next().await? {
            self.rows.send(slice).await.map_err(|_| sink_has_stopped())?;
        }
        Ok(())
    }
}

fn sink_has_stopped() -> DataFusionError {
    exec_datafusion_err!("a file's writer stopped before its last row")
}

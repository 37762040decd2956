//! Keeps the passes over a row group in spill files until the last is read.

use super::sealing::sealed;
use crate::pool::{account_of, make_room};
use crate::streams::{BatchStream, side_by_side};
use datafusion::arrow::datatypes::{Fields, Schema};
use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{SpillManager, metrics::SpillMetrics};
use forebay::{KIB, without_blocking};
use futures::{StreamExt, TryStreamExt};
use std::sync::Arc;

/// A chunk of each spill file is in memory while they are read. So whenever there are this many new ones, they are made one.
const MAX_SEPARATE_PASSES: usize = 48;
/// The most that a spill file pins while it is read: the chunk that it is in, and the next.
const OPEN_FILE_BYTES: usize = 512 * KIB;

/// Where a scan's passes go.
pub struct PassSpiller {
    pub context: Arc<TaskContext>,
    pub metrics: SpillMetrics,
    /// What the reader of a pass takes.
    pub pass_bytes: usize,
}

impl PassSpiller {
    /// Reads all but the last of `passes`, in turn. Gives the columns of them all, side by side.
    /// Columns that have been decrypted must not reach a disk for the scan's sake, so those are sealed.
    pub async fn read(
        &self,
        passes: impl Iterator<Item = Result<BatchStream>>,
        must_seal: bool,
    ) -> Result<BatchStream> {
        let (mut passes, mut streams, mut merged) = (passes.peekable(), Vec::new(), 0);
        while let Some(pass) = passes.next() {
            make_room(
                &self.context,
                (streams.len() + usize::from(passes.peek().is_some())) * OPEN_FILE_BYTES,
            );
            if streams.len() - merged == MAX_SEPARATE_PASSES {
                let separate = all_columns(streams.split_off(merged));
                streams.push(self.spilled(separate, must_seal).await?);
                merged += 1;
            }
            streams.push(if passes.peek().is_some() {
                self.spilled(pass?, must_seal).await?
            } else {
                pass?
            });
        }
        Ok(all_columns(streams))
    }

    /// Reads `rows` to their end, which frees their reader, and gives them from a spill file.
    async fn spilled(&self, rows: BatchStream, must_seal: bool) -> Result<BatchStream> {
        if !must_seal {
            return self.through_file(rows).await;
        }
        let (sealed, open) = sealed(rows)?;
        Ok(open(self.through_file(sealed).await?.boxed()))
    }

    async fn through_file(&self, mut rows: BatchStream) -> Result<BatchStream> {
        let files =
            SpillManager::new(self.context.runtime_env(), self.metrics.clone(), rows.schema());
        let mut writer = files.create_in_progress_file("columns of a large row group")?;
        while let Some(batch) = rows.try_next().await? {
            writer.append_batch(&batch)?;
            tokio::task::consume_budget().await;
        }
        drop(rows);
        if let Some(query) = account_of(&self.context) {
            // The reader's many small blocks would stay resident beside those of the next.
            without_blocking(|| query.note_freed_heap(self.pass_bytes));
        }
        let Some(file) = writer.finish()? else { return internal_err!("a pass gave no rows") };
        files.read_spill_as_stream_unbuffered(file, None)
    }
}

fn all_columns(passes: Vec<BatchStream>) -> BatchStream {
    let fields: Fields = passes.iter().flat_map(|pass| pass.schema().fields().to_vec()).collect();
    side_by_side(Arc::new(Schema::new(fields)), passes.into_iter().map(StreamExt::boxed).collect())
}

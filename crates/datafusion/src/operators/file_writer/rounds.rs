//! Writes rows in which those of each partition are adjacent, a *round* at a time: as many whole partitions as are small enough together.

use super::sink_run::FileOpener;
use crate::operators::runs::RunFinder;
use crate::slice_sizes::bytes_of_rows;
use crate::streams::BatchStream;
use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use forebay::KIB;
use futures::{StreamExt, TryStreamExt, stream::Fuse};
use std::{collections::VecDeque, sync::Arc};

/// A round takes no further partition once its files may hold the limit divided by this.
const ROUND_DIVISOR: usize = 16;
/// About what the writer of a file takes for each column, before it has any rows.
const OPEN_COLUMN_BYTES: usize = 80 * KIB;
/// Each file of a round may be a request to the object store at the same time.
const MAX_FILES_OF_A_ROUND: usize = 64;
/// So many batches may wait for a file's writer, if they fit in a round. The next file can then be written beside it.
const MAX_QUEUED_BATCHES: usize = 32;

/// Adjacent rows of one partition.
struct Piece {
    rows: RecordBatch,
    starts_partition: bool,
}

pub struct Rounds {
    input: Fuse<BatchStream>,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    finder: RunFinder,
    round_bytes: usize,
    /// What each file takes before it has any rows.
    open_file_bytes: usize,
    /// What is left of the latest batch, and the size of all of it.
    pieces: VecDeque<Piece>,
    batch_rows: usize,
    batch_bytes: usize,
}

impl Rounds {
    pub fn new(
        input: BatchStream,
        keys: Vec<Arc<dyn PhysicalExpr>>,
        limit: usize,
        compressor_bytes: usize,
    ) -> Self {
        Self {
            open_file_bytes: compressor_bytes + input.schema().fields().len() * OPEN_COLUMN_BYTES,
            input: input.fuse(),
            keys,
            finder: RunFinder::default(),
            round_bytes: limit / ROUND_DIVISOR,
            pieces: VecDeque::new(),
            batch_rows: 0,
            batch_bytes: 0,
        }
    }

    /// Reads on if the latest batch is used up.
    pub async fn has_rows(&mut self) -> Result<bool> {
        while self.pieces.is_empty()
            && let Some(batch) = self.input.try_next().await?
        {
            let runs = self.finder.split(&batch, &self.keys)?;
            if runs.continued > 0 {
                let rows = batch.slice(0, runs.continued);
                self.pieces.push_back(Piece { rows, starts_partition: false });
            }
            for run in runs.started {
                let rows = batch.slice(run.start, run.len());
                self.pieces.push_back(Piece { rows, starts_partition: true });
            }
            self.batch_rows = batch.num_rows();
            self.batch_bytes = bytes_of_rows(&batch);
        }
        Ok(!self.pieces.is_empty())
    }

    /// Writes the next round, and returns how many files it has.
    pub async fn write_next(&mut self, opener: FileOpener<'_>) -> Result<usize> {
        let mut open_file = None;
        let (mut files, mut bytes) = (0, 0);
        while self.has_rows().await? {
            let is_full = files == MAX_FILES_OF_A_ROUND || bytes > self.round_bytes;
            let belongs = |piece: &mut Piece| !(is_full && piece.starts_partition);
            let Some(Piece { rows, starts_partition }) = self.pieces.pop_front_if(belongs) else {
                break;
            };
            // Dropping a file lets the sink finish it.
            let file = match open_file.take().filter(|_| !starts_partition) {
                Some(file) => file,
                None => {
                    files += 1;
                    bytes += self.open_file_bytes;
                    let queued = self.round_bytes / self.batch_bytes.max(1);
                    opener.open(&rows, 0, queued.clamp(1, MAX_QUEUED_BATCHES)).await?
                }
            };
            bytes += bytes_of_rows(&rows);
            file.write(rows, self.batch_rows).await?;
            open_file = Some(file);
        }
        Ok(files)
    }
}

//! Writes the first partitions as their rows come, for as many of them as the memory pool grants an open file.

use super::sink_run::{FileOpener, OpenFile};
use crate::streams::BatchStream;
use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::PhysicalExpr;
use futures::TryStreamExt;
use std::{collections::HashMap, sync::Arc};
use tokio::sync::mpsc::Sender;

/// Room for open files.
pub struct FileRoom<'a> {
    pub reservation: &'a MemoryReservation,
    pub bytes_of_a_file: usize,
    /// It is 0 from the first refusal on, since a partition must not be opened once some of its rows have been passed over.
    pub files_left: usize,
}

impl FileRoom<'_> {
    fn take_one(&mut self) -> bool {
        let is_granted =
            self.files_left > 0 && self.reservation.try_grow(self.bytes_of_a_file).is_ok();
        self.files_left = if is_granted { self.files_left - 1 } else { 0 };
        is_granted
    }
}

/// Writes the rows of the partitions that there is `room` for, and sends the others to `rest`.
pub async fn write_first_partitions(
    mut input: BatchStream,
    keys: &[Arc<dyn PhysicalExpr>],
    opener: FileOpener<'_>,
    mut room: FileRoom<'_>,
    rest: Sender<RecordBatch>,
) -> Result<()> {
    let types = keys.iter().map(|key| key.data_type(&input.schema()).map(SortField::new));
    let converter = RowConverter::new(types.collect::<Result<_>>()?)?;
    let mut files: Vec<OpenFile> = Vec::new();
    let mut file_of_key: HashMap<Box<[u8]>, usize> = HashMap::new();

    while let Some(batch) = input.try_next().await? {
        let all_rows = batch.num_rows();
        let values = keys.iter().map(|key| key.evaluate(&batch)?.into_array(all_rows));
        let encoded_keys = converter.convert_columns(&values.collect::<Result<Vec<_>>>()?)?;
        let mut rows_of_file = vec![Vec::new(); files.len()];
        let mut other_rows = Vec::new();
        for row in 0..all_rows {
            let key = encoded_keys.row(row).data();
            if let Some(&file) = file_of_key.get(key) {
                rows_of_file[file].push(row as u32);
            } else if room.take_one() {
                file_of_key.insert(key.into(), files.len());
                files.push(opener.open(&batch, row, 1).await?);
                rows_of_file.push(vec![row as u32]);
            } else {
                other_rows.push(row as u32);
            }
        }

        let take = |rows: Vec<u32>| match rows.len() == all_rows {
            true => Ok(batch.clone()),
            false => take_record_batch(&batch, &UInt32Array::from(rows)),
        };
        for (file, rows) in files.iter().zip(rows_of_file).filter(|(_, rows)| !rows.is_empty()) {
            file.write(take(rows)?, all_rows).await?;
        }
        if !other_rows.is_empty() {
            let stopped = |_| internal_datafusion_err!("a sort stopped before its last row");
            rest.send(take(other_rows)?).await.map_err(stopped)?;
        }
    }
    Ok(())
}

//! A Parquet file with zstd, in memory.

use crate::{Cached, Tool, q6::Bounds};
use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::{basic::Compression, file::properties::WriterProperties};
use std::{fs::File, path::Path};

/// Rows in each batch that the tools are given.
pub const INPUT_ROWS: usize = 1 << 16;

/// The batches of a file on disk.
pub fn read(path: &Path) -> Result<Vec<RecordBatch>> {
    let file = File::open(path).with_context(|| format!("cannot open {path:?}"))?;
    let reader = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(INPUT_ROWS);
    Ok(reader.build()?.collect::<Result<_, _>>()?)
}

pub struct Parquet;

struct Written {
    bytes: Bytes,
    footer: ArrowReaderMetadata,
}

impl Tool for Parquet {
    fn build(&self, batches: &[RecordBatch]) -> Result<Box<dyn Cached>> {
        let zstd = WriterProperties::builder().set_compression(Compression::ZSTD(<_>::default()));
        let mut writer = ArrowWriter::try_new(Vec::new(), batches[0].schema(), Some(zstd.build()))?;
        batches.iter().try_for_each(|batch| writer.write(batch))?;
        let bytes = Bytes::from(writer.into_inner()?.into_boxed_slice());
        Ok(Box::new(Written { footer: ArrowReaderMetadata::load(&bytes, <_>::default())?, bytes }))
    }
}

impl Written {
    fn reader(&self, batch_rows: usize) -> ParquetRecordBatchReaderBuilder<Bytes> {
        ParquetRecordBatchReaderBuilder::new_with_metadata(self.bytes.clone(), self.footer.clone())
            .with_batch_size(batch_rows)
    }
}

impl Cached for Written {
    fn bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    fn column_bytes(&self) -> Vec<u64> {
        let groups = self.footer.metadata().row_groups();
        let of = |column| groups.iter().map(|g| g.column(column).compressed_size() as u64).sum();
        (0..self.footer.parquet_schema().num_columns()).map(of).collect()
    }

    fn scan(&self, batch_rows: usize, each: &mut dyn FnMut(RecordBatch)) -> Result<()> {
        Ok(self.reader(batch_rows).build()?.try_for_each(|batch| batch.map(&mut *each))?)
    }

    fn q6(&self, batch_rows: usize) -> Result<i128> {
        let names = ["l_shipdate", "l_discount", "l_quantity", "l_extendedprice"];
        let columns = ProjectionMask::columns(self.footer.parquet_schema(), names);
        let batches = self.reader(batch_rows).with_projection(columns).build()?;
        let bounds = Bounds::default();
        batches.map(|batch| bounds.filtered_revenue(&batch?)).sum()
    }
}

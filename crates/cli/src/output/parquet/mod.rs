//! Writes Parquet, in memory that is in proportion to the budget.
//!
//! A row group is stored column by column, so none of it can be written until all of it is known.
//! Its finished pages therefore wait in a scratch file, and memory holds only each column's open
//! page and dictionary. That keeps row groups at a size that suits readers, whatever the budget.

mod pages;
mod types;

use std::sync::Arc;

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::Compression,
    file::{
        metadata::KeyValue,
        properties::{DEFAULT_PAGE_SIZE, EnabledStatistics, WriterProperties},
    },
};

use self::{pages::ScratchPages, types::StoredSchema};
use super::{Sink, Writer};
use crate::budget::Budget;

/// A row group ends at this encoded size, if not at the `parquet` crate's limit on rows.
const ROW_GROUP_BYTES: usize = 128 << 20;
/// The open pages of all columns share one part in this many of the budget, and so do their
/// dictionaries.
const BUDGET_PARTS: usize = 8;
/// With smaller pages, a wide table would be mostly page headers.
const MIN_PAGE_BYTES: usize = 8 << 10;

pub struct ParquetWriter {
    writer: ArrowWriter<Sink>,
    stored: StoredSchema,
    pages: Arc<ScratchPages>,
}

impl ParquetWriter {
    pub fn new(sink: Sink, schema: &SchemaRef, budget: &Budget) -> Result<Self> {
        let stored = StoredSchema::of(schema)?;
        let column_share = budget.bytes()? / BUDGET_PARTS / stored.parquet.num_columns();
        let page_bytes = column_share.clamp(MIN_PAGE_BYTES, DEFAULT_PAGE_SIZE);

        // Readers that know nothing of Arrow look here, for instance for GeoParquet's metadata.
        let mut metadata = Vec::from_iter(schema.metadata().clone());
        metadata.sort();
        let metadata = metadata.into_iter().map(|(key, value)| KeyValue::new(key, value));

        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES))
            .set_data_page_size_limit(page_bytes)
            .set_dictionary_page_size_limit(page_bytes)
            // An index of the pages would stay in memory until the file ends.
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_key_value_metadata(Some(metadata.collect()))
            .build();
        let pages = Arc::new(ScratchPages::new(&budget.scratch_dir())?);
        let options = ArrowWriterOptions::new()
            .with_properties(properties)
            .with_parquet_schema(stored.parquet.clone())
            .with_page_store_factory(pages.clone());
        let writer = ArrowWriter::try_new_with_options(sink, stored.arrow.clone(), options)?;
        Ok(Self { writer, stored, pages })
    }
}

impl Writer for ParquetWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = self.stored.convert(batch)?;
        self.writer.write(&batch).map_err(|error| self.pages.blame(error.into()))
    }

    fn finish(mut self: Box<Self>) -> Result<Sink> {
        self.writer.flush().map_err(|error| self.pages.blame(error.into()))?;
        Ok(self.writer.into_inner()?)
    }
}

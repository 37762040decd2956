//! Writes Parquet, using memory in proportion to the budget.
//!
//! A row group is stored column by column, so none of it can be written until all of it is known.
//! The `parquet` crate would keep it in memory. Here its finished Parquet pages wait in a scratch
//! file ([`scratch_pages`]), and memory holds only each column's open page and dictionary. That
//! keeps row groups at a size that suits readers, whatever the budget.
//!
//! Each batch is first converted to types that Parquet can hold ([`types`]).

mod scratch_pages;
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

use self::{scratch_pages::ScratchPages, types::StoredSchema};
use super::{BatchWriter, Sink};
use crate::budget::BudgetArgs;

/// A row group ends at this encoded size, or at the `parquet` crate's limit on rows if that is
/// sooner.
const ROW_GROUP_BYTES: usize = 128 << 20;
/// The open pages of all columns together may take the budget divided by this. Their dictionaries
/// may take as much again.
const BUDGET_DIVISOR: usize = 8;
/// The least size of a page. With smaller ones, a wide table would be mostly page headers.
const MIN_PAGE_BYTES: usize = 8 << 10;

/// A writer of one Parquet file, compressed with Snappy.
pub struct ParquetWriter {
    writer: ArrowWriter<Sink>,
    stored: StoredSchema,
    pages: Arc<ScratchPages>,
}

impl ParquetWriter {
    /// Fails if Parquet cannot hold the type of a column, or if the scratch file cannot be created.
    pub fn new(sink: Sink, schema: &SchemaRef, budget: &BudgetArgs) -> Result<Self> {
        let stored = StoredSchema::of(schema)?;
        let column_share = budget.bytes()? / BUDGET_DIVISOR / stored.parquet.num_columns();
        let page_bytes = column_share.clamp(MIN_PAGE_BYTES, DEFAULT_PAGE_SIZE);

        // Copy the schema's metadata to the file's own, where readers that know nothing of Arrow
        // look for it, as they do for GeoParquet. Sorting it makes the output repeatable.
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

impl BatchWriter for ParquetWriter {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let batch = self.stored.convert(batch)?;
        self.writer.write(&batch).map_err(|error| self.pages.add_scratch_context(error.into()))
    }

    fn finish(mut self: Box<Self>) -> Result<Sink> {
        // Write the last row group separately, so that a failure of the scratch file is named.
        self.writer.flush().map_err(|error| self.pages.add_scratch_context(error.into()))?;
        Ok(self.writer.into_inner()?)
    }
}

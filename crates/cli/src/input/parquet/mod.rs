//! Reads Parquet a row group at a time, in batches sized for that group's rows.
//!
//! The `parquet` crate does the decoding. The modules here stand between it and the file, for three
//! reasons:
//!
//! - **Damage.** The crate allocates what the file claims. So [`footer`], [`page_headers`] and
//!   [`page_counts`] check those sizes and counts first, unless they are too small to do harm, and
//!   [`row_group`] hands the crate only checked pages.
//! - **Types.** The crate's choice of Arrow type can lose information. [`times`] chooses the types
//!   of timestamps and intervals, and [`dictionary_order`] says which dictionaries are still
//!   ordered.
//! - **Errors.** The crate turns a failed read into text. [`source`] keeps the system's error, so
//!   that it is not reported as damage.
//!
//! Pages and column chunks are Parquet's here, and not the store's, and a table is the set of files
//! that the command was given. Every read blocks the calling thread on the file.

mod dictionary_order;
mod footer;
mod page_counts;
mod page_headers;
mod row_group;
mod source;
mod thrift;
mod times;

use std::{fs::File, iter};

use anyhow::{Context, Result, bail, ensure};
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::{
    arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReader, RowGroups},
    basic::{CompressionCodec, Type},
    column::page::{Page, PageReader},
    file::metadata::ColumnChunkMetaData,
};

pub use self::times::TimeSurvey;
use self::{
    dictionary_order::without_lost_orders, row_group::CheckedRowGroup, source::ParquetSource,
    times::TimeConversion,
};
use super::{BATCH_BYTES, BatchReader, MAX_BATCH_ROWS};

/// A size that a file may claim without proof, since allocating it does no harm if it is damage.
const MAX_UNCHECKED_BYTES: i64 = 64 << 20;

/// A reader of one Parquet file.
pub struct ParquetReader {
    source: ParquetSource,
    metadata: ArrowReaderMetadata,
    conversion: TimeConversion,
    /// The row group that is being read, or is to be opened next.
    group: usize,
    /// The decoder of that row group, once it has been opened.
    batches: Option<ParquetRecordBatchReader>,
    rows_read_in_group: usize,
}

impl ParquetReader {
    /// Reads a file's `INT96` timestamps and intervals, and notes in `times` which Arrow types can
    /// hold them. Survey all of a table's files before opening any, so that all get the same types.
    pub fn survey(file: File, times: &mut TimeSurvey) -> Result<()> {
        let source = ParquetSource::new(file)?;
        times.add(&source, &read_footer(&source)?).map_err(|error| source.prefer_os_error(error))
    }

    /// Reads and checks the footer, and takes the types of timestamps and intervals from `times`. A
    /// column that `times` has not seen keeps the `parquet` crate's type, which may lose
    /// information.
    pub fn open(file: File, times: &TimeSurvey) -> Result<Self> {
        let source = ParquetSource::new(file)?;
        let metadata = read_footer(&source)?;
        let mut conversion = times.conversion_for(&metadata)?;
        // Most writers list a dictionary's values in order of first use, whatever order the schema
        // says that they have. Such a dictionary must not stay marked as ordered.
        conversion.schema = without_lost_orders(&conversion.schema, metadata.metadata())?;
        Ok(Self { source, metadata, conversion, group: 0, batches: None, rows_read_in_group: 0 })
    }

    /// Starts decoding the current row group, in batches of about [`BATCH_BYTES`].
    fn open_group(&self) -> Result<ParquetRecordBatchReader> {
        let group = CheckedRowGroup::new(&self.source, self.metadata.metadata(), self.group);
        let mut bytes = 0_u64;
        for column in group.columns() {
            bytes = bytes.saturating_add(estimate_decoded_bytes(&group, column)?);
        }
        let row_bytes = bytes / group.num_rows().max(1) as u64;
        let rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS) as usize;
        // `levels` tells the crate which columns to decode, how they nest, and as which types. The
        // `None` is for a selection of rows: all are read.
        Ok(ParquetRecordBatchReader::try_new_with_row_groups(
            &self.conversion.levels,
            &group,
            rows,
            None,
        )?)
    }

    /// Returns the next batch of the current row group, or `None` at its end.
    ///
    /// Fails if the group turns out to have more or fewer rows than the footer says. The reader
    /// must not be used after an error: it may have dropped its decoder and kept its count of rows,
    /// and would then start the group again.
    fn next_in_group(&mut self) -> Result<Option<RecordBatch>> {
        // Reading the footer has checked that this count is not negative.
        let expected = self.metadata.metadata().row_group(self.group).num_rows() as usize;
        let mut batches = self.batches.take().map_or_else(|| self.open_group(), Ok)?;
        let Some(batch) = batches.next().transpose()? else {
            let rows = self.rows_read_in_group;
            ensure!(rows == expected, "it has {rows} of its {expected} rows");
            return Ok(None);
        };
        self.batches = Some(batches);
        self.rows_read_in_group += batch.num_rows();
        ensure!(self.rows_read_in_group <= expected, "it has more than its {expected} rows");
        self.conversion.apply(&batch).map(Some)
    }
}

impl BatchReader for ParquetReader {
    fn schema(&self) -> SchemaRef {
        self.conversion.schema.clone()
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let groups = self.metadata.metadata().num_row_groups();
        while self.group < groups {
            let batch = self.next_in_group().with_context(|| damaged_group(self.group, groups));
            if let Some(batch) = batch.map_err(|error| self.source.prefer_os_error(error))? {
                return Ok(Some(batch));
            }
            self.group += 1;
            self.rows_read_in_group = 0;
        }
        Ok(None)
    }

    fn skip_rows(&mut self, most: u64) -> Result<u64> {
        let mut skipped = 0;
        for group in self.metadata.metadata().row_groups() {
            let rows = group.num_rows().unsigned_abs();
            if rows > most - skipped {
                break;
            }
            skipped += rows;
            self.group += 1;
        }
        Ok(skipped)
    }

    fn progress(&self) -> f64 {
        let groups = self.metadata.metadata().row_groups();
        let Some(current) = groups.get(self.group) else { return 1.0 };
        let of_current = self.rows_read_in_group as f64 / current.num_rows().max(1) as f64;
        (self.group as f64 + of_current) / groups.len() as f64
    }
}

/// Reads and checks the footer. Refuses LZO now, since the `parquet` crate cannot decompress it.
fn read_footer(source: &ParquetSource) -> Result<ArrowReaderMetadata> {
    let metadata = footer::read(source).map_err(|error| source.prefer_os_error(error))?;
    let mut columns = metadata.metadata().row_groups().iter().flat_map(|group| group.columns());
    if columns.any(|column| column.compression_codec() == CompressionCodec::LZO) {
        bail!("it is compressed with LZO; save it with another codec");
    }
    Ok(metadata)
}

/// Returns the context to add to an error in the row group at `index`.
fn damaged_group(index: usize, groups: usize) -> String {
    format!("Parquet row group {} of {groups} is damaged", index + 1)
}

/// Estimates a column chunk's size as Arrow arrays.
///
/// Its stored size says little: a dictionary turns a million long strings into a few kilobytes.
fn estimate_decoded_bytes(group: &CheckedRowGroup, column: &ColumnChunkMetaData) -> Result<u64> {
    /// What each value takes besides a string's bytes. This is the size of a view, the widest of
    /// the usual Arrow types.
    const SLOT_BYTES: u64 = 16;
    let width = match column.column_type() {
        Type::BYTE_ARRAY => longest_in_dictionary(group, column)?,
        Type::FIXED_LEN_BYTE_ARRAY => column.column_descr().type_length().unsigned_abs().into(),
        _ => 0,
    };
    let by_width = column.num_values().unsigned_abs().saturating_mul(SLOT_BYTES + width);
    // Some writers record the total length of a column's strings in the footer.
    let recorded = column.unencoded_byte_array_data_bytes().unwrap_or(0);
    Ok(by_width.max(recorded.max(column.uncompressed_size()).unsigned_abs()))
}

/// Returns the length of the longest string in the column chunk's dictionary, or zero if it has
/// none.
fn longest_in_dictionary(group: &CheckedRowGroup, column: &ColumnChunkMetaData) -> Result<u64> {
    let mut pages = group.pages(column)?;
    if !pages.peek_next_page()?.is_some_and(|page| page.is_dict) {
        return Ok(0);
    }
    let Some(Page::DictionaryPage { buf, .. }) = pages.get_next_page()? else { return Ok(0) };
    // Each string in a dictionary page is a little-endian `u32` length, and then its bytes.
    let mut rest = &buf[..];
    let lengths = iter::from_fn(|| {
        let (length, after) = rest.split_first_chunk()?;
        let length = u32::from_le_bytes(*length);
        rest = after.get(length as usize..)?;
        Some(length)
    });
    Ok(lengths.max().unwrap_or(0).into())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{ArrayRef, Int32Array};
    use parquet::arrow::ArrowWriter;

    use super::*;

    #[test]
    fn a_read_that_the_system_fails_is_not_called_damage() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let numbers: ArrayRef = Arc::new(Int32Array::from(vec![1]));
        let batch = RecordBatch::try_from_iter([("number", numbers)]).unwrap();
        let mut writer = ArrowWriter::try_new(file.as_file(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();

        let mut reader =
            ParquetReader::open(file.reopen().unwrap(), &TimeSurvey::default()).unwrap();
        // From here on every read fails, as on a disk that has gone.
        let unreadable = File::options().write(true).open(file.path()).unwrap();
        reader.source = ParquetSource::new(unreadable).unwrap();
        let message = format!("{:#}", reader.next_batch().unwrap_err());
        assert!(message.starts_with("Bad file descriptor"), "{message}");
    }
}

//! Which ordered dictionaries still have their order when they are read from Parquet.
//!
//! A file's Arrow schema says that a dictionary is ordered, but only its dictionary pages can say
//! in what order. Arrow C++, which pyarrow and pandas use, writes them as it was given them, while
//! other writers list the values in order of first use. The reader hands a page on as it is only
//! for strings and bytes, and only while the data pages refer to it. Any other column would be
//! marked as ordered with its values in a chance order, so it loses the mark.

use anyhow::Result;
use arrow_schema::{Schema, SchemaRef};
use parquet::{
    basic::{Encoding, Type},
    file::metadata::{ColumnChunkMetaData, ParquetMetaData},
};

use crate::nested;

/// The schema of a file's batches, with the mark on only those dictionaries that earn it.
pub fn without_lost_orders(schema: &Schema, file: &ParquetMetaData) -> Result<SchemaRef> {
    let writer = file.file_metadata().created_by().unwrap_or_default();
    let is_from_arrow_cpp = writer.starts_with("parquet-cpp");
    // The leaves of the schema are the file's columns, in the same order.
    let mut columns = 0..;
    let unmark = |leaf: &arrow_schema::Field| {
        let column = columns.next().expect("the range has no end");
        let mut chunks = file.row_groups().iter().map(|group| group.columns().get(column));
        let keeps_order = leaf.dict_is_ordered() == Some(true)
            && is_from_arrow_cpp
            && chunks.all(|chunk| chunk.is_some_and(is_read_with_its_dictionary));
        Ok(leaf.clone().with_dict_is_ordered(keeps_order))
    };
    nested::map_leaves(schema, |_| Ok(()), unmark)
}

fn is_read_with_its_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let has_only_keys = chunk.page_encoding_stats_mask().is_some_and(|encodings| {
        encodings.is_only(Encoding::RLE_DICTIONARY) || encodings.is_only(Encoding::PLAIN_DICTIONARY)
    });
    chunk.column_type() == Type::BYTE_ARRAY && has_only_keys
}

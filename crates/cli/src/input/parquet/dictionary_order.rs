//! Decides which ordered dictionaries still have their order when they are read from Parquet.
//!
//! The Arrow schema in a file can say that a dictionary is ordered, but only the dictionary pages
//! can say in what order. That order reaches us only if all of these hold:
//!
//! - Arrow C++, which pyarrow and pandas use, wrote the file. It writes a dictionary as it was
//!   given it, while other writers list the values in order of first use.
//! - The values are strings or bytes. For other types the `parquet` crate builds a new dictionary.
//! - Every data page refers to the dictionary. A writer falls back to plain values when its
//!   dictionary grows too large.
//!
//! Any other column would be marked as ordered with its values in a chance order, so it loses the
//! mark.

use anyhow::Result;
use arrow_schema::{Schema, SchemaRef};
use parquet::{
    basic::{Encoding, Type},
    file::metadata::{ColumnChunkMetaData, ParquetMetaData},
};

use crate::nested;

/// Returns `schema` with the ordered mark removed from each dictionary whose order `file` has lost.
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

/// Returns whether the `parquet` crate will hand on this column chunk's dictionary page unchanged.
fn is_read_with_its_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let has_only_keys = chunk.page_encoding_stats_mask().is_some_and(|encodings| {
        encodings.is_only(Encoding::RLE_DICTIONARY) || encodings.is_only(Encoding::PLAIN_DICTIONARY)
    });
    chunk.column_type() == Type::BYTE_ARRAY && has_only_keys
}

//! Forebay's column encodings: Arrow arrays to compact bytes and back, and filters on those bytes.
//!
//! **This crate is a part of [`forebay`](https://docs.rs/forebay), which is the one to depend on.**
//! The two are released together, and this interface may change in any release.
//!
//! Everything here is plain computation on the caller's thread. It does no I/O, takes no locks and
//! never waits. It knows of no memory budget either. Instead, each step that allocates much can say
//! how much, so that the caller can reserve it.
//!
//! # The pipeline
//!
//! Rows are stored in *segments* of many thousands, and each column of a segment is encoded on its
//! own.
//!
//! ```text
//! batches -> Staging -> an array per column -> Encoder -> EncodedColumn
//!                                |                              | the caller stores the bytes
//!                                v                              v
//!                           Statistics                     StoredColumn
//!                                ^                              | validated, or vouched for
//!                                |                              v
//!                                |                         TrustedColumn -> Decoder -> arrays
//!                                |                                             ^
//!                                +----------------- Predicate -----------------+
//! ```
//!
//! 1. **Staging.** [`Staging`] copies rows out of their batches until there are enough for a
//!    segment.
//! 2. **Encoding.** An [`Encoder`] searches for the [encodings](Encoding) that make a column
//!    smallest, and gives an [`EncodedColumn`]. A [`CrossColumnEncoder`] may then store some
//!    columns against others. [`Statistics`] records each column's bounds.
//! 3. **Decoding.** The bytes record neither the type nor the row count, so the caller keeps
//!    those. A [`TrustedColumn`] joins the three once they are [known to agree](#trust). A
//!    [`Decoder`] opens that, and reads any rows as an Arrow array.
//! 4. **Filtering.** A [`Predicate`] is first compared with the bounds, which may settle a whole
//!    segment. Otherwise the decoder [tests](Decoder::test) the rows, without decoding them where
//!    it can, and then decodes only those that passed.
//!
//! # Example
//!
//! ```
//! use arrow_array::{ArrayRef, Int64Array};
//! use arrow_buffer::i256;
//! use arrow_schema::{DataType, Field};
//! use forebay_columns::{
//!     Decoder, Encoder, KeyRange, Predicate, RangeSet, SearchEffort, Staging, Statistics,
//!     StoredColumn, aligned_copy, validate,
//! };
//! use std::sync::Arc;
//!
//! // 1. Stage two batches of one column as a segment.
//! const MAX_ROWS: usize = 65_536;
//! const MAX_BYTES: usize = 1 << 20;
//! let data_type = DataType::Int64;
//! let mut staging = Staging::new(&vec![Field::new("id", data_type.clone(), false)].into());
//! for ids in [0..5000, 5000..10_000] {
//!     let batch: [ArrayRef; 1] = [Arc::new(Int64Array::from_iter_values(ids))];
//!     let fit = staging.fit(&batch, 0..5000, MAX_ROWS, MAX_BYTES);
//!     assert_eq!(fit.rows, 5000);
//!     staging.push(&batch, 0..fit.rows)?;
//! }
//! let rows = staging.rows();
//! let array = staging.take().next().unwrap()?;
//!
//! // 2. Encode the column, and store its bytes.
//! let statistics = Statistics::of(&array);
//! let more_segments = false;
//! let encoded = Encoder::default().encode(&array, SearchEffort::Full, more_segments);
//! assert!(encoded.len() < rows);
//! let bytes = aligned_copy(&encoded.parts().collect::<Vec<_>>().concat());
//! let stored = StoredColumn { bytes, table: encoded.table, base: None };
//!
//! // 3. Check the bytes, and decode some rows.
//! let trusted = validate(&data_type, rows, &stored)?.column;
//! let mut decoder = Decoder::open(&trusted)?;
//! assert_eq!(*decoder.read(10..13)?, Int64Array::from(vec![10, 11, 12]));
//!
//! // 4. Filter by `id >= 9998`. The bounds do not settle that, so the rows are tested.
//! let least_key = KeyRange::of(&data_type).unwrap().min;
//! let passing = RangeSet::new(least_key, [(i256::from(9998), None)]);
//! let (predicate, inverted) = Predicate::keys(&data_type, passing);
//! assert!(!inverted);
//! assert_eq!(predicate.judge(statistics.bounds.unwrap()), None);
//! let passes = decoder.test(&Arc::new(predicate), 0..rows, None)?;
//! let found = decoder.read_selected(0..rows, passes.values())?;
//! assert_eq!(*found, Int64Array::from(vec![9998, 9999]));
//! # Ok::<(), forebay_columns::Error>(())
//! ```
//!
//! # Keys
//!
//! Statistics and predicates compare text and binary as bytes, and every other value that has an
//! order as a *key*: an `i256` that sorts as the value does. An integer, a decimal's digits and a
//! count of days or ticks are their own keys. A float's key follows IEEE 754's total order.
//! [`key_at`] and [`array_of_key`] convert between values and keys.
//!
//! # Trust
//!
//! For speed, this crate builds Arrow arrays without Arrow's validation. Safe code still cannot
//! make it build an invalid one. Staging checks the types and the ranges that it is given, and a
//! [`Decoder`] opens only a [`TrustedColumn`], which comes from one of three calls:
//!
//! - [`TrustedColumn::encode`] encodes an array, and keeps the bytes.
//! - [`validate`] checks bytes from anywhere, in a pass over their offsets, codes and text.
//! - [`TrustedColumn::new_unchecked`] checks nothing, and is the crate's one `unsafe` function. It
//!   is for a caller that stores the bytes itself, and knows that they come back unchanged.
//!
//! S7 in Forebay's `SAFETY.md` gives the argument.

// To read the source, start at `format`, which describes the stored bytes, and then `encoder` and
// `decoder`. Those hand a column to `numbers`, `strings` or `nested`, and so to `encodings`.

mod conformity;
mod decoder;
mod encoder;
mod encodings;
mod error;
mod fields;
mod format;
mod integer_view;
mod kernels;
mod nested;
mod numbers;
mod ordered;
mod predicate;
mod pushdown;
mod relations;
mod sampling;
mod selection;
mod shared_values;
mod staging;
mod statistics;
mod strings;
#[cfg(test)]
#[path = "../../../tests/support/allocator.rs"]
mod test_alloc;
#[cfg(test)]
mod tests;
mod trusted;
mod unchecked;
mod validation;
mod wire;

pub use error::{Error, ErrorKind, Result};

// Checking and staging batches.
pub use conformity::{can_read_as, check_batch, has_sound_unions};
pub use fields::{
    any_field, child_fields, is_ordered_dictionary, same_dictionaries_ordered, with_child_fields,
};
pub use staging::{
    DetachedDictionaries, DictionaryIds, DictionaryOrders, DictionaryRequest, LentBytes,
    OrderChanges, PageLender, RowsThatFit, StagedColumns, Staging,
};

// Encoding.
pub use encoder::{Encoder, SearchEffort, TableState};
pub use encodings::Encoding;
pub use format::{EncodedColumn, Layout};
pub use relations::CrossColumnEncoder;
pub use shared_values::SharedValues;
pub use statistics::{Bounds, Statistics, StringPrefix, least_above_negative_nans};

// Decoding.
pub use decoder::Decoder;
pub use encodings::plain::{ALIGNMENT, array_handle_bytes};
pub use format::{StoredColumn, aligned_copy, is_plain};
pub use trusted::TrustedColumn;
pub use validation::{ValidatedColumn, validate};

// Filtering.
pub use kernels::{BLOCK as BLOCK_ROWS, count_ones};
pub use predicate::{Predicate, RangeSet, prefix_upper_bound, uniform_bits};

// Comparing values.
pub use ordered::{
    FloatKeys, FloatOrder, KeyRange, array_of_key, canonical_bits, entries, for_each_entry,
    is_string, key_at, string_at, value_type, with_canonical_floats,
};

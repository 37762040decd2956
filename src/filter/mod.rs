//! Conditions on the rows of a table, for [`Scan::filter`](crate::Scan::filter).
//!
//! ```
//! use forebay::{Literal, col};
//!
//! let cheap = col("price").lt(Literal::decimal(9_99, 2));
//! let local = col("city").is_in(["Quito", "Cuenca"]).or(col("city").is_null());
//! let filter = cheap.and(local).and(!col("note").contains("returned"));
//! ```
//!
//! Nulls follow SQL: a comparison with a null is unknown, so is its negation, and a row passes only
//! if the whole filter is true. So do floats: `-0.0` equals `0.0`, and all NaNs are equal and
//! greater than every other value. [`Filter::float_order`] chooses Arrow's order instead. Text and
//! binary compare by their bytes. A dictionary or run-end encoded column compares as its values do.

// How a filter is run:
//
// 1. `expression` and `literal` build a `Filter`, which knows no schema.
// 2. When a scan opens, `bind` checks it against the schema, and makes a `Condition` of it.
//    `column_resolver` finds its columns, and `position` turns its literals into their types.
// 3. For each segment, `scan_filter` drops the parts that the statistics settle, or skips the
//    segment. It evaluates the rest, in the order that has been cheapest so far.
//
// The test of a single column, on its encoded bytes, is a `Predicate` of `forebay-columns`. The
// rest
// stays in this crate because `Filter::check` and `Literal::number` return this crate's `Error`.

mod bind;
mod column_resolver;
mod condition;
mod expression;
mod float;
mod literal;
mod position;
mod scan_filter;
mod selection;

pub(crate) use column_resolver::ColumnResolver;
pub(crate) use condition::ColumnSource;
pub use expression::{Column, Filter, col};
pub use literal::Literal;
pub(crate) use scan_filter::{ScanFilter, SegmentFilter};
pub(crate) use selection::span_of_first_set_bits;

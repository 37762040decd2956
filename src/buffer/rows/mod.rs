//! The row format: one row of Arrow columns as bytes, and such bytes as arrays again.
//!
//! The sorter and the grouper of batches move single rows, so both turn each row into a
//! [record](super::record). They read the input through a [`ColumnView`], and write a row at a time
//! into a [`RowSink`], whose buffer is charged already. A [`ColumnBuilder`] reads rows back.
//!
//! | Writer | Its bytes | Can be read back |
//! |---|---|---|
//! | [`write_value`] | Hold the row as it came | Yes |
//! | [`GroupKeyWriter`] | Are in the same format, and equal exactly if the values are | Yes |
//! | [`write_sort_key`] | Compare as the values do | No |
//!
//! No buffer uses Arrow's own row format. It converts whole arrays into heap whose size cannot be
//! known beforehand, so that could not be charged first, and it does not give dictionaries back.
//!
//! The queue and the partitioned buffers do not use rows at all. They hand rows on in the order that
//! they came, so their blocks can stay [columnar](super::batch), and are copied a column at a time.

mod builder;
mod group_key;
mod sink;
mod sort_key;
mod value;
mod view;

pub(super) use builder::ColumnBuilder;
pub(super) use group_key::{GroupKeyWriter, group_key_type};
pub(super) use sink::RowSink;
pub(super) use sort_key::{KeyOrder, is_sortable, write_sort_key};
pub(super) use value::write_value;
pub(super) use view::ColumnView;

//! Arrow rows as records: a key that compares as bytes, and a value that holds every column.
//!
//! Arrow's own row format does both jobs, but converts whole arrays into heap whose size cannot be
//! known beforehand, and does not give dictionaries back. This goes a row at a time, into a buffer
//! that is already charged.

mod column;
mod key;
mod read;
mod sink;
mod value;

pub(super) use column::Column;
pub(super) use key::{KeyOrder, is_sortable, write_key};
pub(super) use read::Builder;
pub(super) use sink::Sink;
pub(super) use value::write_value;

//! Views Arrow values as things to compare, in the order of Arrow's comparison kernels.
//!
//! Arrow has dozens of types, but every value that has an order is one of two things: a *key*,
//! which is an integer of up to 256 bits, or a string of bytes. Statistics and predicates are
//! written once for each.
//!
//! - [`keys`] maps booleans and fixed-width values to keys, and back.
//! - [`strings`] reads text and binary of every layout as bytes.
//! - [`entries`](mod@entries) looks through dictionaries and runs to the values beneath.
//! - [`floats`] and [`canonical`] reconcile the order of keys with SQL's order of floats.

mod canonical;
mod entries;
mod floats;
mod keys;
mod strings;

pub use canonical::with_canonical_floats;
pub use entries::{entries, for_each_entry, value_type};
pub use floats::{FloatKeys, FloatOrder, canonical_bits};
pub(super) use keys::{Key, VisitKeys, visit_keys};
pub use keys::{KeyRange, array_of_key, key_at};
pub(super) use strings::{StringArrayRows, StringHead, VisitStrings, visit_strings};
pub use strings::{is_string, string_at};

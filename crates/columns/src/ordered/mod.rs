//! Values as things to compare, in the order of Arrow's comparison kernels.
//!
//! Every value that has an order is either a *key*, which is an integer of up to 256 bits, or a
//! string of bytes. Statistics and predicates are written once for each.

mod canonical;
mod entries;
mod floats;
mod keys;
mod strings;

pub use canonical::with_canonical_floats;
pub use entries::{entries, for_each_entry, value_type};
pub use floats::FloatOrder;
pub use floats::{FloatKeys, canonical_bits};
pub(super) use keys::{Key, VisitKeys, visit_keys};
pub use keys::{KeyRange, array_of_key, key_at};
pub(super) use strings::{Head, Strings, VisitStrings, visit_strings};
pub use strings::{is_string, string_at};

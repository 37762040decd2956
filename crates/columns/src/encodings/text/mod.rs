//! Lists of byte strings, called *strings* in the layouts, and their encodings.
//!
//! These hold text, binary, and fixed-width values that are too wide to be numbers. A list starts
//! with the id of one of three encodings:
//!
//! | Encoding | Suits |
//! |---|---|
//! | [`dictionary`] | Few distinct strings. Its entries are in one of the other two encodings |
//! | [`onpair`] | Text whose strings differ but have parts in common |
//! | [`packed_lengths`] | Anything else. Only the lengths are compressed |
//!
//! The last two are *flat*: they store every row's string, end to end. [`encoder`] chooses among
//! the three, [`reader`] opens and validates any of them, and [`decoded`] turns what they decode
//! into Arrow's buffers.

mod decoded;
mod dictionary;
mod encoder;
mod onpair;
mod packed_lengths;
mod reader;

use self::decoded::DecodedStrings;
pub use self::encoder::{StringEncoder, StringOptions, scratch_bound};
use self::reader::{FlatReader, open_flat};
pub(crate) use self::reader::{StringReader, StringRules};

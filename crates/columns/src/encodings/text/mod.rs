//! Lists of byte strings, called *strings* in the layouts, and their encodings.
//!
//! These hold text, binary, and fixed-width values that are too wide to be numbers. A list starts
//! with the id of one of five encodings:
//!
//! | Encoding | Suits |
//! |---|---|
//! | [`dictionary`] | Few distinct strings. Its entries are in one of the other encodings |
//! | [`onpair`] | Text whose strings differ but have parts in common |
//! | [`template`] | Strings of a few forms, which differ in their digits |
//! | [`zstd`] | Text with long repeats |
//! | [`packed_lengths`] | Anything else. Only the lengths are compressed |
//!
//! All but the first are *flat*: they store every row's string. [`encoder`] and [`flat`] choose among
//! them, [`reader`] opens and validates any of them, and [`decoded`] turns what they decode
//! into Arrow's buffers.

mod decoded;
mod dictionary;
mod encoder;
mod flat;
mod onpair;
mod packed_lengths;
mod reader;
mod short_strings;
mod template;
mod without_nulls;
mod zstd;

use self::decoded::DecodedStrings;
pub use self::encoder::{StringEncoder, StringOptions, scratch_bound};
pub(crate) use self::reader::FlatReader;
use self::reader::open_flat;
pub(crate) use self::reader::{StringReader, StringRules};

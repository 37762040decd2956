//! The template encoding: strings as a few fixed texts with numbers written into them.
//!
//! It suits digests, UUIDs, serial numbers, times and numbers as text, and the log lines or JSON that a program prints
//! from a few formats. Each row names a *template*, which has its length and all of its bytes but those of its *fields*.
//! A field is up to eight decimal or hex digits at a fixed place. The fields that are alike, in whatever template,
//! make one list of numbers, so the time at the start of every line is stored as a few sorted columns would be.
//!
//! ```text
//! count     templates: 1 to 4,096
//! prefixed  their text, as packed-lengths or zstd
//! count     fields: at most 4,096. For each:
//!   count     its offset in a string
//!   u8        its digits: 1 to 8
//!   u8        their alphabet: 0 decimal, 1 hex in lower case, 2 hex in upper case
//! lengths   for each template, how many fields it has
//! ints      the numbers of those fields, template after template, each from left to right
//! ints      for each row that is not null, its template
//! ints      for each field, its value in each row whose template has it
//! ```
//!
//! [`encoder`] finds the templates, [`reader`] writes the rows out, and [`field`] converts digits. A search for a
//! substring is answered from the templates, but for the rows whose fields could take part in it.

mod encoder;
mod field;
mod reader;

pub use self::encoder::{encode, scratch_bound};
pub use self::reader::TemplateReader;

/// These two are limits of the format.
const MAX_TEMPLATES: usize = 4096;
const MAX_FIELDS: usize = 4096;

//! A partition as a stream of bytes, which `docs/formats.md` specifies.
//!
//! ```text
//! stream:   header, description, and then for each segment:
//!           segment header, chunk lengths, notes, and each chunk
//! ```
//!
//! Each of these is a *frame*, whose length an earlier frame has given.

mod export;
mod frames;
mod import;

pub(crate) use import::{ImportedSegment, invalid_stream};

/// A name or a tag as a description spells it.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

//! A partition as a stream of bytes, to move it between processes. `docs/formats.md` specifies the
//! bytes, which must not change.
//!
//! ```text
//! stream:   header, description, and then for each segment:
//!           segment header, chunk lengths, notes, and each chunk
//! ```
//!
//! Each of these is a *frame*: bytes whose length is fixed or given by an earlier frame, followed
//! by a checksum. Chunks travel as they are stored, so neither side encodes them again. A chunk
//! that several segments share is sent once, and referred to by number after that.
//!
//! `frames` reads and writes frames, `export` writes a stream and `import` reads one. `outgoing` and
//! `incoming` hold their chunks, such that a stream which stalls keeps no memory from others.
//! `stream_form` describes a segment that is stored otherwise than a stream has it.
//! `async_io` runs an export or an import for a future.

mod async_io;
mod export;
mod frames;
mod import;
mod incoming;
mod outgoing;
mod stream_form;

pub(crate) use import::{ImportedSegment, ReceivedSegments, invalid_stream};
#[cfg(feature = "arrow")]
pub(crate) use stream_form::Piece;
pub(crate) use stream_form::StreamForm;

/// Quotes a name or a tag for a format's description. A quote within it is doubled.
pub(crate) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

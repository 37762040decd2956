//! Arrow arrays to bytes and back. No I/O and no locks.
//!
//! ```text
//! batches --> Staging --> an array per column --> Encoder --> Piece --> Decoder --> arrays
//! ```
//!
//! [`Staging`] copies the rows of a segment out of their batches, and leaves behind whatever those
//! rows do not use. An [`Encoder`] turns each staged column into a [`Piece`], which needs only its
//! type and row count to be read by a [`Decoder`]. A piece from anywhere else must first pass
//! [`validate`]. The formats are little-endian, and each is described in the file that writes it,
//! starting from [`piece`].

mod decoder;
mod encoder;
mod encodings;
mod kernels;
mod numbers;
pub(crate) mod ordered;
mod piece;
pub(crate) mod predicate;
mod select;
mod staging;
pub(crate) mod statistics;
mod strings;
#[cfg(test)]
mod tests;
mod unchecked;
mod validation;
mod wire;

pub(crate) use decoder::Decoder;
pub(crate) use encoder::Encoder;
pub(crate) use encodings::plain::{ALIGNMENT, handle_bytes};
pub(crate) use piece::{Encoding, Piece, aligned_copy, borrows};
pub(crate) use staging::Staging;
pub(crate) use validation::validate;

/// How a table's columns are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// Each column of each segment takes the encoding that makes it smallest, and a scan decodes
    /// it. Types without an encoding, and data that will not compress, stay plain.
    #[default]
    Compact,
    /// Arrow's own buffers, which a scan hands out without a copy.
    Plain,
}

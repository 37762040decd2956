//! The encodings, one to a file, each with its format.

pub(super) mod alp;
pub(super) mod bit_packed;
pub(super) mod constant;
pub(super) mod dictionary;
pub(super) mod onpair;
pub(super) mod packed_lengths;
pub(super) mod plain;
pub(super) mod validity;

use super::piece::Encoding;

/// What the values of an encoded piece are. The ids are part of the format.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(super) enum Domain {
    Numbers = 0,
    Strings = 1,
}

/// Values that have been measured for one encoding, and are written only if it wins.
pub(super) trait Plan {
    fn encoding(&self) -> Encoding;

    /// The bytes that `write` appends, with padding counted at its most.
    fn size(&self) -> usize;

    /// Appends the values to `out`, which holds the piece from its first byte.
    fn write(&self, out: &mut Vec<u8>);
}

//! Writable bytes that are always granted, and always charged.

use forebay::{Account, ChunkBuilder, Reservation};
use std::ops::{Deref, DerefMut};

/// Memory for timely to serialise into or deserialise from. It cannot spill.
pub(crate) enum Buffer {
    Pages(ChunkBuilder),
    /// The store refused, and timely cannot be refused.
    Forced {
        bytes: Vec<u8>,
        _reservation: Reservation,
    },
}

impl Buffer {
    pub fn zeroed(account: &Account, len: usize) -> Self {
        (account.chunk_builder(len))
            .and_then(|mut pages| pages.resize(len).map(|()| Self::Pages(pages)))
            .unwrap_or_else(|_| Self::forced(account, vec![0; len]))
    }

    pub fn copy_of(account: &Account, bytes: &[u8]) -> Self {
        (account.chunk_builder(bytes.len()))
            .and_then(|mut pages| pages.extend_from_slice(bytes).map(|()| Self::Pages(pages)))
            .unwrap_or_else(|_| Self::forced(account, bytes.to_vec()))
    }

    fn forced(account: &Account, bytes: Vec<u8>) -> Self {
        Self::Forced { _reservation: account.force_reserve(bytes.len()), bytes }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Pages(pages) => pages,
            Self::Forced { bytes, .. } => bytes,
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Pages(pages) => pages,
            Self::Forced { bytes, .. } => bytes,
        }
    }
}

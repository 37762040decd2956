//! The buffers that timely serialises messages into, and deserialises them from.
//!
//! Timely has no way to hear that an allocation failed, so making a buffer cannot fail. It takes
//! pages from the store if it can, which may spill other chunks and block on the disk. If the store
//! refuses, the bytes come from the heap and are charged as an overdraft.

use forebay::{Account, ChunkBuilder, Reservation};
use std::ops::{Deref, DerefMut};

/// Writable bytes that are charged to an account for as long as they live. They cannot spill.
pub(crate) enum ExchangeBuffer {
    /// Pages of the store. The builder is never sealed, since timely goes on writing to it.
    Pages(ChunkBuilder),
    /// Heap memory, which is charged even though that may take the account past its limit.
    Overdraft { bytes: Vec<u8>, _reservation: Reservation },
}

impl ExchangeBuffer {
    pub fn zeroed(account: &Account, len: usize) -> Self {
        if let Ok(mut pages) = account.chunk_builder(len)
            && pages.resize(len).is_ok()
        {
            return Self::Pages(pages);
        }
        Self::overdraft(account, vec![0; len])
    }

    pub fn copy_of(account: &Account, bytes: &[u8]) -> Self {
        if let Ok(mut pages) = account.chunk_builder(bytes.len())
            && pages.extend_from_slice(bytes).is_ok()
        {
            return Self::Pages(pages);
        }
        Self::overdraft(account, bytes.to_vec())
    }

    fn overdraft(account: &Account, bytes: Vec<u8>) -> Self {
        Self::Overdraft { _reservation: account.force_reserve(bytes.len()), bytes }
    }
}

impl Deref for ExchangeBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Pages(pages) => pages,
            Self::Overdraft { bytes, .. } => bytes,
        }
    }
}

impl DerefMut for ExchangeBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Pages(pages) => pages,
            Self::Overdraft { bytes, .. } => bytes,
        }
    }
}

//! Which bytes of a key decide its group.
//!
//! In SQL's order `-0.0` and `0.0` are one group, and so are all NaNs, yet a group must give back
//! bits that were pushed. Such a key therefore has two parts. Its *identity* is the row with
//! canonical floats, and only that is hashed and compared. Its *patch* turns the identity back
//! into the original row. A group keeps the first key that it sees, so the first row's bits win.
//!
//! ```text
//! a row that is canonical:   identity, 0
//! any other:                 identity, the bytes that differ, u32 their offset, u32 their count, 1
//! ```

/// The last byte of a key, which says whether it has a patch.
const UNPATCHED: u8 = 0;
const PATCHED: u8 = 1;

/// The most that follows a key's identity and the bytes that differ.
pub(super) const MAX_TRAILER_BYTES: usize = 2 * size_of::<u32>() + 1;

/// The form that all the keys of one grouper have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyForm {
    /// The whole key is its identity.
    Plain,
    /// Every key was made by [`finish_patched`] or [`finish_unpatched`].
    Patched,
}

impl KeyForm {
    /// The bytes that all the keys of one group share.
    #[inline]
    pub fn identity(self, key: &[u8]) -> &[u8] {
        match self {
            Self::Plain => key,
            Self::Patched => split(key).identity,
        }
    }
}

/// Makes a key of a canonical row, which is the first `len` bytes of `buffer`. Returns its length.
#[inline]
pub(super) fn finish_unpatched(buffer: &mut [u8], len: usize) -> usize {
    buffer[len] = UNPATCHED;
    len + 1
}

/// Makes a key in place, and returns its length. `buffer` must start with the identity, and go on
/// with the original row. The two have `len` bytes each, and must differ.
pub(super) fn finish_patched(buffer: &mut [u8], len: usize) -> usize {
    let (identity, rest) = buffer.split_at_mut(len);
    let pairs = identity.iter().zip(&rest[..len]);
    let start = pairs.clone().take_while(|(a, b)| a == b).count();
    let end = len - pairs.rev().take_while(|(a, b)| a == b).count();
    let patch_len = end - start;
    rest.copy_within(start..end, 0);

    let (offset, rest) = rest[patch_len..].split_at_mut(size_of::<u32>());
    let (count, flag) = rest.split_at_mut(size_of::<u32>());
    offset.copy_from_slice(&(start as u32).to_le_bytes());
    count.copy_from_slice(&(patch_len as u32).to_le_bytes());
    flag[0] = PATCHED;
    len + patch_len + MAX_TRAILER_BYTES
}

/// The row that a key was made from. If the key has a patch, the row is put together in `scratch`.
#[inline]
pub(super) fn original<'a>(key: &'a [u8], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    let KeyParts { identity, patch, offset } = split(key);
    if patch.is_empty() {
        return identity;
    }
    identity.clone_into(scratch);
    scratch[offset..][..patch.len()].copy_from_slice(patch);
    scratch
}

struct KeyParts<'a> {
    identity: &'a [u8],
    /// The original's bytes from `offset` on, as far as any differ.
    patch: &'a [u8],
    offset: usize,
}

#[inline]
fn split(key: &[u8]) -> KeyParts<'_> {
    const WRITTEN: &str = "the key is in the patched form";
    let (&flag, rest) = key.split_last().expect(WRITTEN);
    if flag == UNPATCHED {
        return KeyParts { identity: rest, patch: &[], offset: 0 };
    }
    let (rest, count) = rest.split_last_chunk().expect(WRITTEN);
    let (rest, offset) = rest.split_last_chunk().expect(WRITTEN);
    let (identity, patch) = rest.split_at(rest.len() - u32::from_le_bytes(*count) as usize);
    KeyParts { identity, patch, offset: u32::from_le_bytes(*offset) as usize }
}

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

const UNPATCHED: u8 = 0;
const PATCHED: u8 = 1;

/// The form that all the keys of one grouper have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KeyForm {
    /// The whole key is its identity.
    Plain,
    /// Keys are as [`write_patched`] writes them.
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

/// Replaces `key` with the key of a row. Its `identity` must be as long as the `original`.
#[inline]
pub(super) fn write_patched(identity: &[u8], original: Option<&[u8]>, key: &mut Vec<u8>) {
    key.clear();
    key.extend_from_slice(identity);
    let Some(original) = original.filter(|&original| original != identity) else {
        key.push(UNPATCHED);
        return;
    };
    let pairs = identity.iter().zip(original);
    let start = pairs.clone().take_while(|(a, b)| a == b).count();
    let end = original.len() - pairs.rev().take_while(|(a, b)| a == b).count();
    key.extend_from_slice(&original[start..end]);
    key.extend_from_slice(&(start as u32).to_le_bytes());
    key.extend_from_slice(&((end - start) as u32).to_le_bytes());
    key.push(PATCHED);
}

/// The row that [`write_patched`] was given as the original. It may be put together in `scratch`.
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
    const WRITTEN: &str = "`write_patched` wrote the key";
    let (&flag, rest) = key.split_last().expect(WRITTEN);
    if flag == UNPATCHED {
        return KeyParts { identity: rest, patch: &[], offset: 0 };
    }
    let (rest, count) = rest.split_last_chunk().expect(WRITTEN);
    let (rest, offset) = rest.split_last_chunk().expect(WRITTEN);
    let (identity, patch) = rest.split_at(rest.len() - u32::from_le_bytes(*count) as usize);
    KeyParts { identity, patch, offset: u32::from_le_bytes(*offset) as usize }
}

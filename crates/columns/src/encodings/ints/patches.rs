//! Patches: values that replace those of a few rows.
//!
//! This is not an encoding by itself. Exceptions, ALP and lookup each have a rule that gives most
//! rows their value, and store the rows that break the rule as patches.
//!
//! ```text
//! mask      the patched rows
//! ints      their values, in row order; absent if there are none
//! ```
//!
//! The n-th row of the mask has the n-th value. So the patches for a range of rows are found by
//! counting the mask's rows before each end of it.

use super::encoded::PATCH_PENALTY;
use super::{EncodedInts, IntList, Lane, SearchOptions};
use crate::encodings::mask::{OFFSETS_LEN, RowMask};
use crate::error::Result;
use crate::kernels::BLOCK;
use crate::wire::Cursor;

/// Up to this many patches are decoded into a small buffer, which spares zeroing a whole block.
const FEW_PATCHES: usize = 64;

/// An open set of patches.
pub struct Patches {
    rows: RowMask,
    /// One value for each of `rows`, or `None` if there are no such rows.
    values: Option<IntList>,
}

impl Patches {
    /// Appends patches for `rows` to `out`, with their penalty. `values` is the whole list.
    pub fn write(rows: &RowMask, values: &[i64], search: SearchOptions, out: &mut EncodedInts) {
        out.add_penalty(PATCH_PENALTY * rows.count() as f64);
        rows.write(search, &mut out.bytes);
        if rows.count() > 0 {
            out.append(&super::encode(rows.gather(values), search));
        }
    }

    /// Opens the patches of a list of `len` values.
    pub fn open(len: usize, cursor: &mut Cursor) -> Result<Self> {
        let rows = RowMask::open(len, cursor)?;
        let values = (rows.count() > 0).then(|| super::open_standalone(rows.count(), cursor));
        Ok(Self { values: values.transpose()?, rows })
    }

    /// Returns the patched rows.
    pub fn rows(&self) -> &RowMask {
        &self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_none()
    }

    /// Overwrites the patched rows in `out`, which holds at most a block of rows from `start` on.
    pub fn apply<L: Lane>(&self, start: usize, out: &mut [L]) {
        self.for_each(start, out.len(), |at, value| out[at] = L::low(value));
    }

    /// Calls `visit` for each patch among the `len` rows from `start` on, with its offset from
    /// `start` and its value. `len` is at most a block.
    pub fn for_each(&self, start: usize, len: usize, mut visit: impl FnMut(usize, i64)) {
        let Some(values) = &self.values else { return };
        let patches = self.rows.rank(start)..self.rows.rank(start + len);
        if patches.is_empty() {
            return;
        }
        let mut few = [0; FEW_PATCHES];
        let mut many = None;
        let found = match few.get_mut(..patches.len()) {
            Some(few) => few,
            None => &mut many.insert([0; BLOCK])[..patches.len()],
        };
        values.read(patches.start, found);
        let mut offsets = [0; OFFSETS_LEN];
        let offsets = self.rows.offsets(start..start + len, &mut offsets);
        offsets.iter().zip(found).for_each(|(&at, value)| visit(at.into(), *value));
    }
}

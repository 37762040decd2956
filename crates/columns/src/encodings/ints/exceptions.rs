//! The usual values in few bits, and the others apart. With one usual value, this is a column that
//! is nearly constant. Within itself, it gives common values shorter codes than rare ones.
//!
//! ```text
//! patches:  mask      the rows that are exceptions
//!           ints      their values, unless there are none
//! ints                every row, of which only those that are no exception matter
//! ```

use std::sync::Arc;

use super::encoded::PATCH_PENALTY;
use super::lanes::{Lane, impl_reads_with_fill};
use super::search::{Candidate, ListStats};
use super::{
    EncodedInts, Encoding, IntList, IntReader, Interval, OpenResult, ReadContext, SearchOptions,
};
use crate::encodings::mask::RowMask;
use crate::error::Result;
use crate::kernels::{BLOCK, with_simd};
use crate::wire::Cursor;

pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let window = list.sample.window(list.bits);
    let span = u64::MAX.checked_shr(64 - window.width as u32).unwrap_or(0);
    let low = window.low.min(list.max.saturating_sub_unsigned(span)).max(list.min);
    Candidate::new(window.bits, move || encode(list.values, Interval::new(low, span), list.search))
}

fn encode(values: &[i64], usual: Interval, search: SearchOptions) -> Option<EncodedInts> {
    let inside = with_simd(
        #[inline(always)]
        || {
            RowMask::from_flags(
                values.len(),
                #[inline(always)]
                |rows, flags| {
                    for (flag, &value) in flags.iter_mut().zip(&values[rows]) {
                        *flag = usual.contains(value).into();
                    }
                },
            )
        },
    );
    if inside.count() == values.len() || inside.count() < values.len() / 4 {
        return None;
    }
    let mut out = EncodedInts::new(Encoding::Exceptions, 0.);
    Patches::write(&inside.inverted(), values, search.for_subset(), &mut out);
    let mut rest = values.to_vec();
    inside.fill_outside(&mut rest);
    out.append(&super::encode(rest, search.for_subset().with_valid(Some(&inside))));
    Some(out)
}

pub fn open(len: usize, _: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let patches = Patches::open(len, cursor)?;
    cursor.count_heap(RowMask::heap_bytes(len))?;
    let inside = Arc::new(patches.rows.inverted());
    let usual =
        super::open(len, ReadContext { valid: Some(&inside), ..ReadContext::default() }, cursor)?;
    Ok(Arc::new(Exceptions { patches, usual }))
}

struct Exceptions {
    patches: Patches,
    usual: IntList,
}

impl Exceptions {
    fn fill<L: Lane>(&self, start: usize, out: &mut [L]) {
        L::read(&*self.usual, start, out);
        self.patches.apply(start, out);
    }
}

impl IntReader for Exceptions {
    impl_reads_with_fill!();

    fn compare(&self, start: usize, interval: Interval, flags: &mut [u8]) {
        self.usual.compare(start, interval, flags);
        let len = flags.len();
        self.patches.for_each(start, len, |at, value| flags[at] = interval.contains(value).into());
    }
}

/// Values that replace those of some rows.
pub struct Patches {
    rows: RowMask,
    values: Option<IntList>,
}

impl Patches {
    /// Writes `rows`, and what `values` has there.
    pub fn write(rows: &RowMask, values: &[i64], search: SearchOptions, out: &mut EncodedInts) {
        out.add_penalty(PATCH_PENALTY * rows.count() as f64);
        rows.write(search, &mut out.bytes);
        if rows.count() > 0 {
            out.append(&super::encode(rows.gather(values), search));
        }
    }

    pub fn open(len: usize, cursor: &mut Cursor) -> Result<Self> {
        let rows = RowMask::open(len, cursor)?;
        let values = (rows.count() > 0).then(|| super::open_standalone(rows.count(), cursor));
        Ok(Self { values: values.transpose()?, rows })
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_none()
    }

    pub fn apply<L: Lane>(&self, start: usize, out: &mut [L]) {
        self.for_each(start, out.len(), |at, value| out[at] = L::low(value));
    }

    /// Visits each patch among `len` rows, with its offset from `start`.
    fn for_each(&self, start: usize, len: usize, mut visit: impl FnMut(usize, i64)) {
        let Some(values) = &self.values else { return };
        let patches = self.rows.rank(start)..self.rows.rank(start + len);
        if patches.is_empty() {
            return;
        }
        let (mut few, mut many) = ([0; 64], None);
        let found = match few.get_mut(..patches.len()) {
            Some(few) => few,
            None => &mut many.insert([0; BLOCK])[..patches.len()],
        };
        values.read(patches.start, found);
        let mut offsets = [0; BLOCK + 8];
        let offsets = self.rows.offsets(start..start + len, &mut offsets);
        offsets.iter().zip(found).for_each(|(&at, value)| visit(at.into(), *value));
    }
}

//! The exceptions encoding: the usual values in few bits, and the outliers apart.
//!
//! It suits a list in which a few values would force a wide bit width on all the rest, or one that
//! is nearly constant. Nested within itself, it gives common values shorter codes than rare ones.
//!
//! ```text
//! patches   the rows that are exceptions, and their values
//! ints      a value for every row; the valid rows of this list are those with no patch
//! ```
//!
//! The search finds the cheapest range of usual values in a sample, with
//! [`Sample::best_window`](super::sample::Sample::best_window). Every row outside that range
//! becomes a patch.
//!
//! Reading decodes the inner list and applies the patches. A filter runs on the inner list in its
//! encoded form, and then corrects the answer for each patched row.

use std::sync::Arc;

use super::bit_packed::max_of_width;
use super::lanes::{Lane, impl_reads_with_fill};
use super::patches::Patches;
use super::search::{Candidate, ListStats};
use super::{
    EncodedInts, Encoding, IntList, IntReader, Interval, OpenResult, ReadContext, SearchOptions,
};
use crate::encodings::mask::RowMask;
use crate::kernels::with_simd;
use crate::wire::Cursor;

/// At least one row in this many must be usual. With fewer, the sample was misleading.
const MIN_USUAL_DIVISOR: usize = 4;

/// Proposes the range of usual values that is cheapest for the sample.
pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let window = list.sample.best_window(list.packed_bits);
    let span = max_of_width(window.width);
    // Slide the window back within the list's range, so that it covers as many values as it can.
    let low = window.low.min(list.max.saturating_sub_unsigned(span)).max(list.min);
    Candidate::new(window.bits, move || encode(list.values, Interval::new(low, span), list.search))
}

/// Encodes `values` with those outside `usual` as patches. Returns `None` if there are no such
/// values, or too many.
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
    if inside.count() == values.len() || inside.count() < values.len() / MIN_USUAL_DIVISOR {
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
    let inside = Arc::new(patches.rows().inverted());
    let usual =
        super::open(len, ReadContext { valid: Some(&inside), ..ReadContext::default() }, cursor)?;
    Ok(Arc::new(ExceptionsReader { patches, usual }))
}

struct ExceptionsReader {
    patches: Patches,
    /// A value for every row, which is arbitrary where there is a patch.
    usual: IntList,
}

impl ExceptionsReader {
    fn fill<L: Lane>(&self, start: usize, out: &mut [L]) {
        L::read(&*self.usual, start, out);
        self.patches.apply(start, out);
    }
}

impl IntReader for ExceptionsReader {
    impl_reads_with_fill!();

    fn compare(&self, start: usize, interval: Interval, flags: &mut [u8]) {
        self.usual.compare(start, interval, flags);
        let len = flags.len();
        self.patches.for_each(start, len, |at, value| flags[at] = interval.contains(value).into());
    }
}

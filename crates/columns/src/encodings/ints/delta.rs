//! Delta encoding: each number as its step from the one before.
//!
//! It suits sorted keys, counters and times, whose steps are small or constant however large the
//! values are. The search estimates its cost from a sample of the steps.
//!
//! ```text
//! ints      the first value of each block of 1,024
//! ints      for each row, its value less the one before; unused for the first row of a block
//! ```
//!
//! Reading is a running sum of the steps. The sum restarts at each block's first value, so a read
//! from the middle of the list adds up less than one block of earlier steps. A filter decodes the
//! rows and compares them.

use std::sync::Arc;

use super::encoded::SUM_PENALTY;
use super::lanes::{Lane, impl_reads_with_fill};
use super::sample::Sample;
use super::search::{Candidate, ListStats};
use super::{EncodedInts, Encoding, IntList, IntReader, OpenResult, ReadContext, SearchOptions};
use crate::kernels::{BLOCK, running_sum, with_simd};
use crate::selection::blocks;
use crate::wire::Cursor;

/// Estimates the cost of the steps, as if the unusual ones were stored as exceptions.
pub(super) fn candidate<'a>(list: &'a ListStats) -> Option<Candidate<'a>> {
    let values = list.values;
    let steps = Sample::of(values.len() - 1, |row| values[row + 1].wrapping_sub(values[row]));
    // An unusual step can go either way across the list's range, so it takes one bit more than a
    // value does.
    let bits = steps.best_window(list.packed_bits + 1.).bits + SUM_PENALTY;
    Candidate::new(bits, || Some(encode(values, list.search)))
}

/// Encodes `values`, of which there must be at least two.
fn encode(values: &[i64], search: SearchOptions) -> EncodedInts {
    let mut steps = Vec::with_capacity(values.len());
    // The first row has no step. A copy of the second row's widens no range and breaks no run.
    steps.push(values[1].wrapping_sub(values[0]));
    steps.extend(values.array_windows().map(|[before, value]| value.wrapping_sub(*before)));
    let firsts = Vec::from_iter(values.iter().step_by(BLOCK).copied());
    let mut out = EncodedInts::new(Encoding::Delta, SUM_PENALTY * values.len() as f64);
    out.append(&super::encode(firsts, search.for_positions()));
    out.append(&super::encode(steps, search.for_inner_list().without(Encoding::Delta)));
    out
}

pub fn open(len: usize, _: ReadContext, cursor: &mut Cursor) -> OpenResult {
    let firsts = super::read_to_vec(len.div_ceil(BLOCK), cursor)?;
    Ok(Arc::new(DeltaReader { firsts, steps: super::open_standalone(len, cursor)? }))
}

struct DeltaReader {
    /// The first value of each block.
    firsts: Vec<i64>,
    steps: IntList,
}

impl IntReader for DeltaReader {
    impl_reads_with_fill!();
}

impl DeltaReader {
    fn fill<L: Lane>(&self, start: usize, mut out: &mut [L]) {
        L::read(&*self.steps, start, out);
        for rows in blocks(start..start + out.len()) {
            let mut first = L::low(self.firsts[rows.start / BLOCK]);
            // A read that starts within a block adds up the steps from the block's start to its own
            // first row.
            if rows.start % BLOCK > 0 {
                let earlier = rows.start / BLOCK * BLOCK + 1..rows.start + 1;
                self.steps.for_each_block(earlier, |steps: &[L]| {
                    first = with_simd(
                        #[inline(always)]
                        || steps.iter().copied().fold(first, L::plus),
                    );
                });
            }
            let out = out.split_off_mut(..rows.len()).expect("the blocks add up to it");
            out[0] = first;
            running_sum(out, L::plus);
        }
    }
}

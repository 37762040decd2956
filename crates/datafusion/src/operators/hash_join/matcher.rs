//! Looking a block of probe rows up in a table, a bounded number of pairs at a time.
//!
//! A frequent key can make any number of pairs of one block, so the lookup stops and goes on.

use super::side::SideLayout;
use super::table::JoinTable;
use datafusion::arrow::array::{DynComparator, RecordBatch, make_comparator};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::SortOptions;
use datafusion::error::Result;
use forebay::buffer::{Hashed, MatchFlags};
use std::sync::Arc;

/// Probe rows with their table, as [`forebay::buffer::Probe`] has them, in a form that outlives the call.
/// It must be dropped before the join's next call, which may end the table's charge.
pub struct Lookup {
    pub table: Arc<JoinTable>,
    pub rows: Hashed<RecordBatch>,
    pub is_last: bool,
    pub build_matches: MatchFlags,
    pub probe_matches: MatchFlags,
}

/// What the join must learn from a lookup.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Pairs,
    /// Only which build rows match.
    BuildFlags,
    /// Only which probe rows match.
    ProbeFlags,
}

/// Rows with equal keys. The lists are of one length.
#[derive(Default)]
pub struct Pairs {
    /// Numbers in the table.
    pub build: Vec<u32>,
    pub probe: Vec<u32>,
}

pub struct Matcher<'a> {
    lookup: &'a Lookup,
    layouts: [&'a SideLayout; 2],
    wanted: Wanted,
    /// Whether equal keys are all that a match needs.
    is_unfiltered: bool,
    unmatchable: Option<NullBuffer>,
    /// For each block of the table that has been met, a comparator for each key.
    comparators: Vec<Vec<DynComparator>>,
    probe_row: usize,
    /// The build row that `probe_row` goes on with, if its chain has been started.
    resume_at: Option<u32>,
}

impl<'a> Matcher<'a> {
    /// `layouts` are those of the build side and the probe side.
    pub fn new(
        lookup: &'a Lookup,
        layouts: [&'a SideLayout; 2],
        wanted: Wanted,
        is_unfiltered: bool,
    ) -> Self {
        Self {
            lookup,
            layouts,
            wanted,
            is_unfiltered,
            unmatchable: layouts[1].unmatchable(&lookup.rows.batch),
            comparators: lookup.table.blocks.iter().map(|_| Vec::new()).collect(),
            probe_row: 0,
            resume_at: None,
        }
    }

    /// Up to `most` pairs, or `None` at the end. Where only flags are wanted, it leaves out pairs that
    /// could change none, and without a filter it sets the flags itself and gives no pair at all.
    pub fn next_pairs(&mut self, most: usize) -> Result<Option<Pairs>> {
        let Lookup { table, rows, build_matches, probe_matches, .. } = self.lookup;
        let mut pairs = Pairs::default();
        while self.probe_row < rows.hashes.len() {
            let probe_row = self.probe_row;
            let is_settled =
                self.unmatchable.as_ref().is_some_and(|nulls| nulls.is_null(probe_row))
                    || (self.wanted == Wanted::ProbeFlags && probe_matches.is_set(probe_row));
            let resume_at = self.resume_at.take();
            let mut next = match is_settled {
                true => None,
                false => resume_at.or_else(|| table.first_with_hash(rows.hashes[probe_row])),
            };
            while let Some(build_row) = next {
                if pairs.probe.len() == most {
                    self.resume_at = Some(build_row);
                    return Ok(Some(pairs));
                }
                next = table.next_with_same_hash(build_row);
                if !self.have_equal_keys(build_row, probe_row)? {
                    continue;
                }
                let is_flagged = || build_matches.is_set(build_row as usize);
                match (self.wanted, self.is_unfiltered) {
                    (Wanted::ProbeFlags, true) => {
                        probe_matches.set(probe_row);
                        break;
                    }
                    // An earlier probe row has flagged all the rows of this key.
                    (Wanted::BuildFlags, true) if is_flagged() => break,
                    (Wanted::BuildFlags, true) => build_matches.set(build_row as usize),
                    (Wanted::BuildFlags, false) if is_flagged() => {}
                    _ => {
                        pairs.build.push(build_row);
                        pairs.probe.push(probe_row as u32);
                    }
                }
            }
            self.probe_row += 1;
        }
        Ok((!pairs.probe.is_empty()).then_some(pairs))
    }

    #[inline]
    fn have_equal_keys(&mut self, build_row: u32, probe_row: usize) -> Result<bool> {
        let (block, position) = self.lookup.table.locate(build_row);
        if self.comparators[block].is_empty() {
            let build_keys = self.layouts[0].keys(&self.lookup.table.blocks[block]);
            let keys = build_keys.zip(self.layouts[1].keys(&self.lookup.rows.batch));
            let comparators =
                keys.map(|(ours, theirs)| make_comparator(ours, theirs, SortOptions::default()));
            self.comparators[block] = comparators.collect::<Result<_, _>>()?;
        }
        Ok(self.comparators[block].iter().all(|compare| compare(position, probe_row).is_eq()))
    }
}

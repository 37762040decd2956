//! A set of disjoint ranges that merges neighbours and finds the best fit.
//!
//! Each run is in two ordered maps: by its start, to find its neighbours, and by its length, to find
//! the shortest that is long enough. So every call costs a few lookups, however many runs there are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub(crate) struct Runs {
    /// Start to length. No two runs touch.
    by_start: BTreeMap<u64, u64>,
    /// The same runs as (length, start).
    by_len: BTreeSet<(u64, u64)>,
    total: u64,
}

impl Runs {
    pub fn total(&self) -> u64 {
        self.total
    }

    /// Adds a range that is not in the set, and returns the run that it became part of.
    pub fn insert(&mut self, range: Range<u64>) -> Range<u64> {
        let Range { mut start, mut end } = range;
        if start == end {
            return range;
        }
        if let Some((&before, &len)) = self.by_start.range(..end).next_back() {
            // Handing a range out twice would alias memory, so this holds in release builds too.
            assert!(before + len <= start, "a range was freed twice");
            if before + len == start {
                self.unlink(before, len);
                start = before;
            }
        }
        if let Some(&len) = self.by_start.get(&end) {
            self.unlink(end, len);
            end += len;
        }
        self.link(start, end - start);
        start..end
    }

    /// Takes out a range that is all in the set.
    pub fn remove(&mut self, range: Range<u64>) {
        let run = self.by_start.range(..=range.start).next_back();
        let run = run.filter(|&(start, len)| range.end <= start + len);
        let (&start, &len) = run.expect("the range is in the set");
        self.unlink(start, len);
        for rest in [start..range.start, range.end..start + len] {
            if !rest.is_empty() {
                self.link(rest.start, rest.end - rest.start);
            }
        }
    }

    /// Takes `len` from the front of the shortest run that has it.
    pub fn take(&mut self, len: u64) -> Option<u64> {
        let &(_, start) = self.by_len.range((len, 0)..).next()?;
        self.take_at(start, len);
        Some(start)
    }

    /// Takes up to `most` from the front of the shortest run.
    pub fn take_shortest(&mut self, most: u64) -> Option<Range<u64>> {
        let &(_, start) = self.by_len.first()?;
        Some(start..start + self.take_at(start, most))
    }

    /// Takes up to `most` from the front of the longest run.
    pub fn take_longest(&mut self, most: u64) -> Option<Range<u64>> {
        let &(_, start) = self.by_len.last()?;
        Some(start..start + self.take_at(start, most))
    }

    /// The length of the longest run, or 0.
    pub fn longest(&self) -> u64 {
        self.by_len.last().map_or(0, |&(len, _)| len)
    }

    /// The length of the run that starts at `start`, or 0.
    pub fn len_at(&self, start: u64) -> u64 {
        self.by_start.get(&start).copied().unwrap_or(0)
    }

    /// Takes up to `most` from the run that starts at `start`, and returns how much that was.
    pub fn take_at(&mut self, start: u64, most: u64) -> u64 {
        let len = self.len_at(start);
        let taken = len.min(most);
        if taken > 0 {
            self.unlink(start, len);
            if taken < len {
                self.link(start + taken, len - taken);
            }
        }
        taken
    }

    fn link(&mut self, start: u64, len: u64) {
        self.by_start.insert(start, len);
        self.by_len.insert((len, start));
        self.total += len;
    }

    fn unlink(&mut self, start: u64, len: u64) {
        self.by_start.remove(&start);
        self.by_len.remove(&(len, start));
        self.total -= len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_takes_never_overlap_and_merge_back_into_one_run() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut runs = Runs::default();
            runs.insert(0..500);
            let mut owned = [false; 500];
            let mut held = Vec::new();
            for _ in 0..400 {
                let len = rng.u64(1..30);
                let range = match rng.u8(..6) {
                    0 | 1 => runs.take(len).map(|start| start..start + len),
                    2 => runs.take_shortest(len),
                    3 => runs.take_longest(len),
                    _ => None,
                };
                if let Some(range) = range {
                    for unit in range.clone() {
                        assert!(!std::mem::replace(&mut owned[unit as usize], true), "seed {seed}");
                    }
                    held.push(range);
                } else if !held.is_empty() {
                    let range = held.swap_remove(rng.usize(..held.len()));
                    range.clone().for_each(|unit| owned[unit as usize] = false);
                    runs.insert(range);
                }
                assert_eq!(runs.total() as usize, owned.iter().filter(|o| !**o).count());
            }
            held.into_iter().for_each(|range| _ = runs.insert(range));
            assert_eq!(runs.len_at(0), 500, "seed {seed}");
        }
    }

    #[test]
    fn take_prefers_the_tightest_run() {
        let mut runs = Runs::default();
        for range in [0..10, 20..24, 30..33] {
            runs.insert(range);
        }
        assert_eq!([runs.take(4), runs.take(4), runs.take(7)], [Some(20), Some(0), None]);
    }

    #[test]
    fn remove_leaves_both_sides_of_a_run() {
        let mut runs = Runs::default();
        runs.insert(0..10);
        runs.remove(3..5);
        runs.remove(9..10);
        assert_eq!((runs.len_at(0), runs.len_at(5), runs.total()), (3, 4, 7));
    }

    #[test]
    #[should_panic(expected = "freed twice")]
    fn overlapping_insert_is_caught() {
        let mut runs = Runs::default();
        runs.insert(5..10);
        runs.insert(0..6);
    }
}

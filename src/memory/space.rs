//! The free part of an address space, in memory or in a file.
//!
//! The page heap and each spill file keep one [`Space`], under their own locks. It is arithmetic on
//! ranges, with no system call: its owner does the releasing, between taking an idle range out and
//! adding it back as vacant.

use super::runs::Runs;
use std::ops::Range;

/// Free ranges in two states. *Idle* ones still have pages or disk blocks behind them, so they
/// are fast to reuse and cost their owner. *Vacant* ones have nothing behind them.
#[derive(Default)]
pub(crate) struct Space {
    idle: Runs,
    vacant: Runs,
    /// The least that has been idle since the last call of `unwanted`.
    low_water: u64,
}

impl Space {
    pub fn idle(&self) -> u64 {
        self.idle.total()
    }

    pub fn add_idle(&mut self, range: Range<u64>) {
        self.idle.insert(range);
    }

    /// Returns the vacant run that the range became part of.
    pub fn add_vacant(&mut self, range: Range<u64>) -> Range<u64> {
        self.vacant.insert(range)
    }

    pub fn take_idle(&mut self, len: u64) -> Option<u64> {
        let start = self.idle.take(len);
        self.low_water = self.low_water.min(self.idle());
        start
    }

    pub fn take_vacant(&mut self, len: u64) -> Option<u64> {
        self.vacant.take(len)
    }

    /// Takes exactly this range, if all of it is free.
    pub fn take_range(&mut self, range: Range<u64>) -> bool {
        let mut at = range.start;
        while at < range.end {
            match self.idle.len_at(at).max(self.vacant.len_at(at)) {
                0 => return false,
                len => at += len,
            }
        }
        at = range.start;
        while at < range.end {
            at += self.idle.take_at(at, range.end - at);
            at += self.vacant.take_at(at, range.end - at);
        }
        self.low_water = self.low_water.min(self.idle());
        true
    }

    /// Takes an idle range for the caller to release, while more than `keep` is idle.
    /// Fragments go first, since they are the least likely to be reused.
    pub fn take_excess(&mut self, keep: u64, most: u64) -> Option<Range<u64>> {
        let excess = self.idle().checked_sub(keep).filter(|&excess| excess > 0)?;
        let range = self.idle.take_shortest(excess.min(most));
        self.low_water = self.low_water.min(self.idle());
        range
    }

    /// How much has stayed idle ever since the previous call.
    pub fn unwanted(&mut self) -> u64 {
        std::mem::replace(&mut self.low_water, self.idle.total())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_taken_across_both_states_or_not_at_all() {
        let mut space = Space::default();
        space.add_idle(0..4);
        space.add_vacant(4..6);
        space.add_idle(6..10);
        assert!(!space.take_range(0..11));
        assert_eq!(space.idle(), 8);
        assert!(space.take_range(0..7));
        assert_eq!((space.take_vacant(1), space.take_idle(3)), (None, Some(7)));
    }

    #[test]
    fn nothing_is_excess_once_only_what_is_kept_is_idle() {
        let mut space = Space::default();
        space.add_idle(0..10);
        assert_eq!([space.take_excess(4, 100), space.take_excess(4, 100)], [Some(0..6), None]);
    }

    #[test]
    fn only_what_stayed_idle_for_a_whole_period_is_unwanted() {
        let mut space = Space::default();
        space.add_idle(0..10);
        assert_eq!(space.unwanted(), 0);
        let start = space.take_idle(3).unwrap();
        space.add_idle(start..start + 3);
        assert_eq!(space.unwanted(), 7);
    }
}

//! The free part of an address space, in memory or in a file.
//!
//! The page heap and each spill file keep one [`Space`], under their own locks. It is arithmetic on
//! ranges, with no system call: its owner does the releasing, between taking an idle range out and
//! adding it back as vacant.
//!
//! Positions and lengths are in bytes. The owner keeps them to whole pages or blocks. A *run* is a
//! longest stretch of free bytes in one state.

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
    /// The idle bytes in all.
    pub fn idle(&self) -> u64 {
        self.idle.total()
    }

    /// The length of the longest idle run, or 0.
    pub fn longest_idle(&self) -> u64 {
        self.idle.longest()
    }

    pub fn add_idle(&mut self, range: Range<u64>) {
        self.idle.insert(range);
    }

    /// Returns the vacant run that the range became part of.
    pub fn add_vacant(&mut self, range: Range<u64>) -> Range<u64> {
        self.vacant.insert(range)
    }

    /// Takes `len` bytes from the front of the shortest idle run that has them, and returns their
    /// start. Of equal runs, the lowest is used.
    pub fn take_idle(&mut self, len: u64) -> Option<u64> {
        let start = self.idle.take(len);
        self.low_water = self.low_water.min(self.idle());
        start
    }

    /// As `take_idle`, from the vacant runs.
    pub fn take_vacant(&mut self, len: u64) -> Option<u64> {
        self.vacant.take(len)
    }

    /// Takes this range, idle or vacant, if all of it is free and it begins where a run begins.
    /// Otherwise takes nothing and returns `false`, even for a free range in the middle of a run.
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

    /// Takes an idle range for the caller to release, if more than `keep` bytes are idle. The range
    /// is at most `most` bytes long, and leaves at least `keep` idle. It comes from the shortest
    /// run, since fragments are the least likely to be reused.
    pub fn take_excess(&mut self, keep: u64, most: u64) -> Option<Range<u64>> {
        let excess = self.idle().checked_sub(keep).filter(|&excess| excess > 0)?;
        let range = self.idle.take_shortest(excess.min(most));
        self.low_water = self.low_water.min(self.idle());
        range
    }

    /// Takes up to `most` bytes of the longest idle run, for an owner that pays for each release.
    pub fn take_longest_idle(&mut self, most: u64) -> Option<Range<u64>> {
        let range = self.idle.take_longest(most);
        self.low_water = self.low_water.min(self.idle());
        range
    }

    /// Ends one period and starts the next. Returns the least that was idle at any time since the
    /// previous call, which is how much the owner had no use for.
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

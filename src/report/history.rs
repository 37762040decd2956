//! The samples that a recorder has taken of a store, thinned so that their number stays bounded.
//!
//! At first every sample is kept. Whenever the list is full, neighbours are merged in pairs, and
//! from then on each kept sample stands for twice as many taken ones. A merge keeps the memory of
//! the higher sample, so a short spike still shows in the chart of a long run.
//!
//! A history has one owner at a time and needs no lock. Taking a sample briefly locks the store.

use crate::budget::AccountUsage;
use crate::store::Store;
use std::time::Instant;

/// The most samples that are kept. It is even, so that a full list merges into whole pairs.
const MAX_SAMPLES: usize = 512;

/// A store's memory and spill traffic at one moment.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    /// The time since the recording began.
    pub seconds: f64,
    /// The budget, less what is withheld.
    pub limit: usize,
    /// Zero if the store watches none.
    pub process_limit: usize,
    /// What is in use under the process limit, and is not the store's.
    pub outside: usize,
    /// In the order in which the chart stacks them: evictable chunks, the rest of the system
    /// memory, revocable memory, and user memory.
    pub bytes_by_kind: [usize; 4],
    /// The bytes that the store has written to the disk since it was built.
    pub bytes_written: u64,
    /// The bytes that it has read back since it was built.
    pub bytes_read: u64,
}

impl Sample {
    pub fn used(&self) -> usize {
        self.bytes_by_kind.iter().sum()
    }

    /// One sample for both: the memory of the higher, with the time and the traffic of the later.
    fn merged_with(self, later: Self) -> Self {
        if self.used() + self.outside > later.used() + later.outside {
            let Self { seconds, bytes_written, bytes_read, .. } = later;
            Self { seconds, bytes_written, bytes_read, ..self }
        } else {
            later
        }
    }
}

/// All that has been recorded of one store.
pub(super) struct History {
    began: Instant,
    /// In order of time, and never empty.
    pub samples: Vec<Sample>,
    /// How many taken samples are merged into each kept one.
    merge_factor: usize,
    /// How many have been merged into the last kept one so far.
    merged_into_last: usize,
    /// Every account, root first, as it was when the store's usage was the highest seen.
    pub peak_accounts: Vec<AccountUsage>,
    /// The time of that sample.
    pub peak_seconds: f64,
}

impl History {
    /// Starts the clock, and takes the first sample.
    pub fn new(store: &Store) -> Self {
        let mut history = Self {
            began: Instant::now(),
            samples: Vec::new(),
            merge_factor: 1,
            merged_into_last: 1,
            peak_accounts: Vec::new(),
            peak_seconds: 0.,
        };
        history.take_sample(store);
        history
    }

    pub fn take_sample(&mut self, store: &Store) {
        let usage = store.account().usage();
        let stats = store.stats();
        let seconds = self.began.elapsed().as_secs_f64();
        let root = &usage.accounts()[0];
        if self.peak_accounts.first().is_none_or(|peak_root| root.used >= peak_root.used) {
            self.peak_accounts = usage.accounts().to_vec();
            self.peak_seconds = seconds;
        }
        self.push(Sample {
            seconds,
            limit: stats.limit - stats.withheld,
            process_limit: stats.process_limit.unwrap_or(0),
            outside: stats.outside,
            bytes_by_kind: [
                root.evictable,
                root.system - root.evictable,
                root.revocable,
                root.user,
            ],
            bytes_written: stats.disk_bytes_written,
            bytes_read: stats.disk_bytes_read,
        });
    }

    fn push(&mut self, sample: Sample) {
        if self.merged_into_last < self.merge_factor
            && let Some(last) = self.samples.last_mut()
        {
            *last = last.merged_with(sample);
            self.merged_into_last += 1;
            return;
        }
        if self.samples.len() == MAX_SAMPLES {
            self.samples =
                self.samples.chunks(2).map(|pair| pair[0].merged_with(pair[1])).collect();
            self.merge_factor *= 2;
        }
        self.samples.push(sample);
        self.merged_into_last = 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_keeps_few_samples_evenly_spread_and_its_one_spike() {
        let mut history = History::new(&Store::builder().build().unwrap());
        for at in 1..100_000 {
            let used = if at == 31_415 { 9 } else { 1 };
            history.push(Sample {
                seconds: at as f64,
                limit: 9,
                process_limit: 0,
                outside: 0,
                bytes_by_kind: [used, 0, 0, 0],
                bytes_written: at,
                bytes_read: 0,
            });
        }
        let samples = &history.samples;
        assert_eq!((samples.len(), samples[390].bytes_written), (391, 99_999));
        assert!(samples[..390].windows(2).all(|pair| pair[1].seconds - pair[0].seconds == 256.));
        assert_eq!(samples.iter().position(|it| it.used() == 9), Some(31_415 / 256));
    }
}

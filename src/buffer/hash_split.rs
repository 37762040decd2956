//! Recursive hash partitioning: how rows that are too many for memory are divided until they fit.
//!
//! The join and the grouper both work through a stack of partitions:
//!
//! 1. Take the newest partition, so that the stack grows with the depth and not with the data.
//! 2. If its hash table fits in memory, finish it.
//! 3. Otherwise send its rows through a [`HashSplit`], and put the parts on the stack.
//!
//! A split only helps if it looks at bits that no earlier one has used up. The two buffers have to
//! get those in different ways:
//!
//! - The join has only the caller's hashes, which may be weak, and of which one may have most of
//!   the rows. So it keeps [`HashStats`] for each partition, and [`HashSplit::refining`] picks the
//!   first bits that still differ. The rows of a single hash cannot be divided at all.
//! - The grouper has the keys, and hashes them with a new seed for each pass. So it always
//!   [starts afresh](HashSplit::new), and needs no statistics. Nor does it mind a heavy key, whose
//!   rows merge into one state.
//!
//! They also drive the steps themselves, because step 2 differs. The join knows a table's size
//! before it builds it, and splits a whole partition beforehand. The grouper learns how far rows
//! merge only by trying, so it splits while it reads, whenever its table fills up.

/// Spreads a weak hash over the high bits. The factor is 2^64 over the golden ratio. It is odd, so
/// distinct hashes stay distinct.
#[inline]
pub(super) fn mix(hash: u64) -> u64 {
    hash.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// One round of partitioning: a function from a hash to a partition.
#[derive(Clone, Copy)]
pub(super) struct HashSplit {
    /// The number of partitions that hashes are spread over, which need not be a power of two.
    fan_out: usize,
    /// The high bits of a [mixed](mix) hash that are passed over, since all rows agree on them.
    skipped_bits: u32,
    /// A hash that gets a partition of its own, after the others.
    heavy_hash: Option<u64>,
}

impl HashSplit {
    /// A split of hashes that have not been split before.
    #[inline]
    pub const fn new(fan_out: usize) -> Self {
        Self { fan_out, skipped_bits: 0, heavy_hash: None }
    }

    /// A split of a partition with these statistics, by the first `bits` from where its hashes
    /// differ.
    ///
    /// The commonest hash gets a partition of its own, so that a heavy key is not written again in
    /// every round.
    pub fn refining(stats: &HashStats, bits: u32) -> Self {
        let skipped_bits = stats.varying_bits().leading_zeros().min(u64::BITS - bits);
        Self { fan_out: 1 << bits, skipped_bits, heavy_hash: Some(stats.commonest) }
    }

    /// The number of partitions.
    pub fn partitions(&self) -> usize {
        self.fan_out + usize::from(self.heavy_hash.is_some())
    }

    #[inline]
    pub fn partition_of(&self, hash: u64) -> usize {
        if self.heavy_hash == Some(hash) {
            return self.fan_out;
        }
        // Read as a fraction of one, the next 32 bits scale to a partition without a division.
        let fraction = mix(hash) << self.skipped_bits >> u32::BITS;
        ((fraction * self.fan_out as u64) >> u32::BITS) as usize
    }
}

/// What is known of the hashes that a partition has been given, in constant space.
#[derive(Clone, Copy, Default)]
pub(super) struct HashStats {
    /// The hash that over half of the rows have, if any does, or else one of the hashes. This is
    /// the candidate of Boyer and Moore's majority vote.
    commonest: u64,
    /// The votes for `commonest` that other hashes have not cancelled.
    lead: usize,
    /// The bits that are set in some [mixed](mix) hash.
    seen_set: u64,
    /// The bits that are clear in some mixed hash.
    seen_clear: u64,
}

impl HashStats {
    #[inline]
    pub fn add(&mut self, hash: u64) {
        if self.lead == 0 {
            self.commonest = hash;
        }
        self.lead = if hash == self.commonest { self.lead + 1 } else { self.lead - 1 };
        self.seen_set |= mix(hash);
        self.seen_clear |= !mix(hash);
    }

    /// The hash that every row has, or `None` if two differ. With no rows it is zero.
    pub fn only_hash(&self) -> Option<u64> {
        (self.varying_bits() == 0).then_some(self.commonest)
    }

    /// The bits in which the mixed hashes differ.
    fn varying_bits(&self) -> u64 {
        self.seen_set & self.seen_clear
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stats_of(hashes: &[u64]) -> HashStats {
        let mut stats = HashStats::default();
        hashes.iter().for_each(|&hash| stats.add(hash));
        stats
    }

    fn divide(hashes: &[u64], split: HashSplit) -> Vec<Vec<u64>> {
        let mut parts = vec![Vec::new(); split.partitions()];
        hashes.iter().for_each(|&hash| parts[split.partition_of(hash)].push(hash));
        parts
    }

    #[test]
    fn weak_hashes_spread_evenly_over_any_fan_out_and_again_when_refined() {
        let hashes: Vec<u64> = (0..100_000).collect();
        let assert_even = |parts: &[Vec<u64>]| {
            let mean = parts.iter().map(Vec::len).sum::<usize>() / parts.len();
            assert!(parts.iter().all(|part| part.len().abs_diff(mean) < mean / 10));
        };
        for fan_out in [1, 5, 16, 64] {
            assert_even(&divide(&hashes, HashSplit::new(fan_out)));
        }
        for part in divide(&hashes, HashSplit::new(16)) {
            assert_even(&divide(&part, HashSplit::refining(&stats_of(&part), 4))[..16]);
        }
    }

    #[test]
    fn a_heavy_hash_gets_the_last_partition_to_itself() {
        let hashes: Vec<u64> = (0..3000).map(|row| if row % 3 == 0 { row } else { 7 }).collect();
        assert_eq!(stats_of(&hashes).only_hash(), None);
        let parts = divide(&hashes, HashSplit::refining(&stats_of(&hashes), 4));
        assert_eq!(parts[16], [7; 2000]);
        assert_eq!(stats_of(&parts[16]).only_hash(), Some(7));
    }
}

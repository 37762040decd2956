//! Sorts entries that stand for records, and seldom reads the records themselves.
//!
//! An entry is one integer. It holds a *digit*, which is a few bytes of its record's key, and then
//! the record's position. Sorting goes like a radix sort with very large digits:
//!
//! 1. Sort the entries as integers. Equal digits end up in the order of their positions, which is
//!    that of their arrival, so the sort is stable.
//! 2. In each group of equal digits whose keys go on, load the next digit and repeat.
//!
//! With several threads, the entries are split in two and each part gets half of the threads. The
//! parts are disjoint, so nothing is locked, and a call joins every thread that it starts.

use crate::error::{Error, Result};
use std::thread;

/// From the top: [`DIGIT_BYTES`] of key padded with zeros, a byte that says how many of them are
/// real or that the [key goes on](KEY_GOES_ON), and the record's position in 32 bits.
///
/// The count is part of the digit. It puts a key before a longer one that only adds zeros.
pub(super) type SortEntry = u128;

const DIGIT_BYTES: usize = 11;
const KEY_GOES_ON: usize = DIGIT_BYTES + 1;
const POSITION_BITS: u32 = u32::BITS;
const COUNT_AND_POSITION_BITS: u32 = u8::BITS + POSITION_BITS;
/// Keys that tie on this many bytes are compared whole, which bounds the recursion.
const MAX_DEPTH_BYTES: usize = 8 * DIGIT_BYTES;
/// Fewer entries are sorted sooner than a thread starts.
const MIN_PARALLEL_ENTRIES: usize = 1 << 14;

/// The first 16 bytes of a key, padded with zeros. A smaller prefix means a smaller key.
#[inline]
pub(super) fn key_prefix(key: &[u8]) -> u128 {
    u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; size_of::<u128>()];
        padded[..key.len()].copy_from_slice(key);
        padded
    }))
}

/// The entry of the record at `position`, with the first digit of `key`.
#[inline]
pub(super) fn entry(key: &[u8], position: usize) -> SortEntry {
    let key_bytes = key_prefix(key) >> COUNT_AND_POSITION_BITS << COUNT_AND_POSITION_BITS;
    let count = key.len().min(KEY_GOES_ON) as u128;
    key_bytes | count << POSITION_BITS | position as u128
}

#[inline]
pub(super) fn position(entry: SortEntry) -> usize {
    entry as u32 as usize
}

fn digit(entry: SortEntry) -> u128 {
    entry >> POSITION_BITS
}

fn key_goes_on(entry: SortEntry) -> bool {
    usize::from(digit(entry) as u8) == KEY_GOES_ON
}

/// Sorts by the keys that `key_at` finds at each position. Afterwards an entry may hold any digit of
/// its key, so only the positions mean anything. Fails if a thread cannot be started.
pub(super) fn sort<'a>(
    entries: &mut [SortEntry],
    key_at: &(impl Fn(usize) -> &'a [u8] + Sync),
    threads: usize,
) -> Result<()> {
    sort_by_digit(entries, threads)?;
    break_ties(entries, key_at, DIGIT_BYTES, threads)
}

/// Where to split so many entries, for each part to be in proportion to its threads.
fn split_point(entries: usize, threads: usize) -> usize {
    entries / threads * (threads / 2)
}

fn sort_by_digit(entries: &mut [SortEntry], threads: usize) -> Result<()> {
    if threads == 1 || entries.len() < MIN_PARALLEL_ENTRIES {
        entries.sort_unstable();
        return Ok(());
    }
    let (low, _, high) = entries.select_nth_unstable(split_point(entries.len(), threads));
    in_parallel(low, high, threads, sort_by_digit)
}

/// Given entries that are sorted by the first `depth` bytes of their keys, sorts each group that
/// agrees on those.
fn break_ties<'a>(
    entries: &mut [SortEntry],
    key_at: &(impl Fn(usize) -> &'a [u8] + Sync),
    depth: usize,
    threads: usize,
) -> Result<()> {
    if threads == 1 || entries.len() < MIN_PARALLEL_ENTRIES {
        let one_thread = 1;
        let groups = entries.chunk_by_mut(|&a, &b| digit(a) == digit(b));
        return groups
            .filter(|group| group.len() > 1)
            .try_for_each(|group| sort_tied_group(group, key_at, depth, one_thread));
    }
    // A split must not cut a group. So the one at the split point, which may be most of the
    // entries, is sorted first and with all the threads.
    let middle = digit(entries[split_point(entries.len(), threads)]);
    let (low, rest) = entries.split_at_mut(entries.partition_point(|&e| digit(e) < middle));
    let (group, high) = rest.split_at_mut(rest.partition_point(|&e| digit(e) == middle));
    sort_tied_group(group, key_at, depth, threads)?;
    in_parallel(low, high, threads, |part, threads| break_ties(part, key_at, depth, threads))
}

/// Sorts entries whose keys agree on their first `depth` bytes.
fn sort_tied_group<'a>(
    group: &mut [SortEntry],
    key_at: &(impl Fn(usize) -> &'a [u8] + Sync),
    depth: usize,
    threads: usize,
) -> Result<()> {
    // Keys that have ended are equal, and are in the order of their positions already.
    if !key_goes_on(group[0]) {
        return Ok(());
    }
    let rest_of_key = |entry| &key_at(position(entry))[depth..];
    if depth >= MAX_DEPTH_BYTES {
        group.sort_unstable_by_key(|&entry| (rest_of_key(entry), position(entry)));
        return Ok(());
    }
    for tied in group.iter_mut() {
        *tied = entry(rest_of_key(*tied), position(*tied));
    }
    sort_by_digit(group, threads)?;
    break_ties(group, key_at, depth + DIGIT_BYTES, threads)
}

/// Works on `low` in a new thread and on `high` in this one, each with its half of the threads.
fn in_parallel(
    low: &mut [SortEntry],
    high: &mut [SortEntry],
    threads: usize,
    work: impl Fn(&mut [SortEntry], usize) -> Result<()> + Sync,
) -> Result<()> {
    thread::scope(|scope| {
        let other = thread::Builder::new()
            .spawn_scoped(scope, || work(low, threads / 2))
            .map_err(|cause| Error::io("start a thread to sort on", cause))?;
        work(high, threads.div_ceil(2))?;
        other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

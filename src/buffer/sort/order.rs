//! Sorts entries that stand for records, and seldom reads the records themselves.
//!
//! An entry holds a few bytes of its key, so entries compare as integers. Those that tie load the
//! next bytes and are sorted again. The position comes last, which makes the order stable.

use crate::error::{Error, Result};
use std::thread;

/// From the top: [`DIGIT`] bytes of key padded with zeros, a byte that says how many of them are
/// real or that [`MORE`] follow, and the record's position in 32 bits.
pub(super) type Entry = u128;

const DIGIT: usize = 11;
const MORE: usize = DIGIT + 1;
/// Keys that tie on this many bytes are compared whole, which bounds the recursion.
const MAX_DEPTH: usize = 8 * DIGIT;
/// Fewer entries are sorted sooner than a thread starts.
const MIN_SHARED: usize = 1 << 14;

/// The first 16 bytes, padded with zeros. A smaller prefix means a smaller key.
#[inline]
pub(super) fn prefix(key: &[u8]) -> u128 {
    u128::from_be_bytes(key.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; 16];
        padded[..key.len()].copy_from_slice(key);
        padded
    }))
}

#[inline]
pub(super) fn entry(key: &[u8], position: usize) -> Entry {
    prefix(key) >> 40 << 40 | (key.len().min(MORE) as u128) << 32 | position as u128
}

#[inline]
pub(super) fn position(entry: Entry) -> usize {
    entry as u32 as usize
}

fn digit(entry: Entry) -> u128 {
    entry >> 32
}

/// Sorts by `key`, which finds the key at a position. Only the positions mean anything afterwards.
pub(super) fn sort<'a>(
    entries: &mut [Entry],
    key: &(impl Fn(usize) -> &'a [u8] + Sync),
    threads: usize,
) -> Result<()> {
    sort_digits(entries, threads)?;
    break_ties(entries, key, DIGIT, threads)
}

fn sort_digits(entries: &mut [Entry], threads: usize) -> Result<()> {
    if threads == 1 || entries.len() < MIN_SHARED {
        entries.sort_unstable();
        return Ok(());
    }
    let middle = entries.len() / threads * (threads / 2);
    let (low, _, high) = entries.select_nth_unstable(middle);
    share(low, high, threads, sort_digits)
}

/// Orders each group of entries whose keys agree on their first `depth` bytes.
fn break_ties<'a>(
    entries: &mut [Entry],
    key: &(impl Fn(usize) -> &'a [u8] + Sync),
    depth: usize,
    threads: usize,
) -> Result<()> {
    if threads == 1 || entries.len() < MIN_SHARED {
        let groups = entries.chunk_by_mut(|&a, &b| digit(a) == digit(b));
        return groups
            .filter(|group| group.len() > 1)
            .try_for_each(|group| sort_group(group, key, depth, 1));
    }
    let middle = digit(entries[entries.len() / threads * (threads / 2)]);
    let (low, rest) = entries.split_at_mut(entries.partition_point(|&e| digit(e) < middle));
    let (group, high) = rest.split_at_mut(rest.partition_point(|&e| digit(e) == middle));
    sort_group(group, key, depth, threads)?;
    share(low, high, threads, |half, threads| break_ties(half, key, depth, threads))
}

fn sort_group<'a>(
    group: &mut [Entry],
    key: &(impl Fn(usize) -> &'a [u8] + Sync),
    depth: usize,
    threads: usize,
) -> Result<()> {
    if usize::from(digit(group[0]) as u8) < MORE {
        return Ok(());
    }
    let rest = |entry| (&key(position(entry))[depth..], position(entry));
    if depth >= MAX_DEPTH {
        group.sort_unstable_by_key(|&entry| rest(entry));
        return Ok(());
    }
    for tied in group.iter_mut() {
        let (key, position) = rest(*tied);
        *tied = entry(key, position);
    }
    sort_digits(group, threads)?;
    break_ties(group, key, depth + DIGIT, threads)
}

/// Works on both parts at once, each with its half of the threads.
fn share(
    low: &mut [Entry],
    high: &mut [Entry],
    threads: usize,
    work: impl Fn(&mut [Entry], usize) -> Result<()> + Sync,
) -> Result<()> {
    thread::scope(|scope| {
        let other = thread::Builder::new()
            .spawn_scoped(scope, || work(low, threads / 2))
            .map_err(|cause| Error::io("start a thread to sort on", cause))?;
        work(high, threads.div_ceil(2))?;
        other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

//! Finds the longest token at the start of some text, without a branch that depends on the text.
//!
//! It is a binary search on the length (Waldvogel and others, 1997): four probes of a perfect hash
//! table. Besides the tokens, the table has each prefix that a search must pass on its way to a
//! longer token, and every entry names the longest token that it starts with. The table holds only
//! fingerprints, so the answer is compared with the text, and a single byte stands in if it differs.

use std::cmp::Reverse;
use std::hint::select_unpredictable;

use foldhash::HashMap;

use super::{MAX_TOKEN_SIZE, MAX_TOKENS};
use crate::encodings::text::decoded::LOW_BYTES;

const STEPS: [usize; 4] = [8, 4, 2, 1];
const BUCKETS: usize = 1 << 12;
const SLOTS: usize = 1 << 14;

/// A token's code, with its length less one above it.
pub type Match = u16;

pub struct Matcher {
    tokens: [u128; MAX_TOKENS],
    singles: [Match; 256],
    /// For each bucket of hashes, what moves all of them to free slots.
    shifts: [u16; BUCKETS],
    /// A fingerprint, and a match below it.
    slots: [u32; SLOTS],
}

#[inline(always)]
pub fn length_of(found: Match) -> usize {
    usize::from(found >> 12) + 1
}

#[inline(always)]
fn hash(prefix: u128, len: usize) -> u64 {
    let low = (prefix as u64 ^ 0x243f_6a88_85a3_08d3).wrapping_add((len as u64) << 59);
    let product = u128::from(low) * u128::from((prefix >> 64) as u64 ^ 0x9e37_79b9_7f4a_7c15);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn bucket_of(hash: u64) -> usize {
    (hash >> 52) as usize
}

#[inline(always)]
fn slot_of(hash: u64, shift: u16) -> usize {
    ((hash >> 32) as usize ^ usize::from(shift)) % SLOTS
}

impl Matcher {
    /// Every single byte must be among the tokens.
    pub fn new(tokens: &[&[u8]]) -> Box<Self> {
        let mut matcher = Box::new(Self {
            tokens: [0; MAX_TOKENS],
            singles: [0; 256],
            shifts: [0; BUCKETS],
            slots: [0; SLOTS],
        });
        let mut known = HashMap::with_capacity_and_hasher(tokens.len(), <_>::default());
        for (code, &token) in tokens.iter().enumerate() {
            bytemuck::bytes_of_mut(&mut matcher.tokens[code])[..token.len()].copy_from_slice(token);
            known.insert(token, ((token.len() - 1) << 12 | code) as Match);
            if let [byte] = token {
                matcher.singles[usize::from(*byte)] = code as Match;
            }
        }
        let mut entries = Vec::with_capacity(tokens.len() * STEPS.len());
        for (&token, &padded) in tokens.iter().zip(&matcher.tokens) {
            let mut len = 1;
            for step in STEPS.into_iter().filter(|step| (token.len() - 1) & step != 0) {
                len += step;
                let longest = (1..=len).rev().find_map(|len| known.get(&token[..len]));
                entries.extend(longest.map(|&found| (hash(padded & LOW_BYTES[len], len), found)));
            }
        }
        entries.sort_unstable();
        entries.dedup();
        matcher.place(&entries);
        matcher
    }

    /// Hash and displace. A bucket that fits nowhere is left out, which only shortens some matches.
    fn place(&mut self, entries: &[(u64, Match)]) {
        let mut buckets: Vec<_> =
            entries.chunk_by(|a, b| bucket_of(a.0) == bucket_of(b.0)).collect();
        buckets.sort_by_key(|bucket| Reverse(bucket.len()));
        for bucket in buckets {
            let is_free =
                |&shift: &u16| bucket.iter().all(|it| self.slots[slot_of(it.0, shift)] == 0);
            if let Some(shift) = (0..1024).find(is_free) {
                self.shifts[bucket_of(bucket[0].0)] = shift;
                for &(hash, found) in bucket {
                    self.slots[slot_of(hash, shift)] = hash as u32 & !0xffff | u32::from(found);
                }
            }
        }
    }

    /// For each text, a token that its first `limit` bytes start with. A limit is at least 1.
    /// The searches go in step, so that the processor overlaps them.
    #[inline(always)]
    pub fn find<const N: usize>(&self, texts: [u128; N], limits: [usize; N]) -> [Match; N] {
        let (mut lengths, mut best) = ([1; N], [0; N]);
        for step in STEPS {
            for lane in 0..N {
                let longer = lengths[lane] + step;
                let hash = hash(texts[lane] & LOW_BYTES[longer.min(MAX_TOKEN_SIZE)], longer);
                let slot = self.slots[slot_of(hash, self.shifts[bucket_of(hash)])];
                let hit = ((slot ^ hash as u32) < 1 << 16) & (longer <= limits[lane]);
                lengths[lane] = select_unpredictable(hit, longer, lengths[lane]);
                best[lane] = select_unpredictable(hit, slot as Match, best[lane]);
            }
        }
        for lane in 0..N {
            let (text, len) = (texts[lane], length_of(best[lane]));
            // A slot that was never filled has the length of one byte, and any other its token's.
            let token = self.tokens[usize::from(best[lane]) % MAX_TOKENS];
            let exact = (len > 1) & (len <= limits[lane]) & (text & LOW_BYTES[len] == token);
            let single = self.singles[usize::from(text as u8)];
            best[lane] = select_unpredictable(exact, best[lane], single);
        }
        best
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::seeded;

    #[test]
    fn a_match_is_always_a_prefix_and_nearly_always_the_longest() {
        let mut rng = seeded();
        let mut word = |len| (0..len).map(|_| rng.u8(..3)).collect::<Vec<u8>>();
        let mut tokens: Vec<_> = (0..3000).map(|at| word(at % 15 + 2)).collect();
        tokens.extend((0..=255).map(|byte| vec![byte]));
        tokens.sort();
        tokens.dedup();
        let matcher = Matcher::new(&tokens.iter().map(Vec::as_slice).collect::<Vec<_>>());
        let mut shorter = 0;
        for round in 0..4000 {
            let mut text = [tokens[round % tokens.len()].clone(), word(16)].concat();
            text.truncate(16);
            let limit = round % 17 + 1;
            let [found] = matcher.find([bytemuck::pod_read_unaligned(&text)], [limit]);
            let (token, text) = (&tokens[usize::from(found) % MAX_TOKENS], &text[..limit.min(16)]);
            assert!(text.starts_with(token) && token.len() == length_of(found));
            let is_token = |len: usize| tokens.binary_search(&text[..len].to_vec()).is_ok();
            shorter += usize::from((token.len() + 1..=text.len()).any(is_token));
        }
        assert!(shorter < 40, "{shorter}");
    }
}

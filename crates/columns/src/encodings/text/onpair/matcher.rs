//! Finds the longest OnPair token at the start of some text, with no branch that depends on the
//! text.
//!
//! The method is a binary search on the token's length (Waldvogel and others, 1997). Every single
//! byte is a token, so the length starts at 1. Four probes of a hash table then try to add 8, 4, 2
//! and 1 bytes to it, and each keeps the longer length if that prefix of the text is in the table.
//!
//! For that to find a token of 13 bytes, the probe at 9 must hit, even if those 9 bytes are no
//! token. So the table also has each prefix that a search passes on its way to a token. Every entry
//! names the longest token that it starts with, which is the answer if no later probe hits.
//!
//! The table is a perfect hash, so a probe reads exactly one slot. A slot holds only a fingerprint
//! of its prefix, and a probe can hit by chance. The final answer is therefore compared with the
//! text, and a single byte stands in if it differs. A match is always right, and nearly always the
//! longest.

use std::cmp::Reverse;
use std::hint::select_unpredictable;

use foldhash::HashMap;

use super::tokens::{CODE_BITS, MAX_TOKEN_SIZE, MAX_TOKENS};
use crate::encodings::text::decoded::LOW_BYTES;

/// What each probe tries to add to the length. Their sums reach every length from 1 to 16.
const LENGTH_STEPS: [usize; 4] = [8, 4, 2, 1];

/// The top bits of a hash choose its bucket. All the hashes of a bucket are displaced together.
const BUCKET_BITS: u32 = 12;
const BUCKETS: usize = 1 << BUCKET_BITS;
/// The slots of the table. A token needs at most one entry for each step.
const SLOTS: usize = MAX_TOKENS * LENGTH_STEPS.len();
/// How many displacements are tried for a bucket before it is left out.
const MAX_DISPLACEMENTS: u16 = 1024;
/// The bits of a slot that hold its fingerprint, which are the same bits of the hash. The rest hold
/// a [`TokenMatch`].
const FINGERPRINT_MASK: u32 = !0 << TokenMatch::BITS;

/// Arbitrary bits, from π and the golden ratio. They keep a half of the prefix that is all zeros
/// from making the hash's product zero.
const HASH_SEEDS: [u64; 2] = [0x243f_6a88_85a3_08d3, 0x9e37_79b9_7f4a_7c15];
/// Moves a length, which takes 5 bits, to the top of a word.
const LENGTH_SHIFT: u32 = u64::BITS - 5;

/// A token that was found: its code in the low [`CODE_BITS`], and its length less one above that.
pub type TokenMatch = u16;

/// The hash table for one set of tokens.
pub struct Matcher {
    /// Each token by its code, padded with zeros, to check a match against.
    tokens: [u128; MAX_TOKENS],
    /// The token for each single byte.
    single_bytes: [TokenMatch; 256],
    /// For each bucket, the number to XOR its hashes with so that each gets a slot to itself.
    displacements: [u16; BUCKETS],
    /// A fingerprint and a match in each, or 0 if it is empty.
    slots: [u32; SLOTS],
}

/// Returns the code of the token that was found.
#[inline(always)]
pub fn code_of(found: TokenMatch) -> u16 {
    found % MAX_TOKENS as u16
}

/// Returns the length in bytes of the token that was found.
#[inline(always)]
pub fn length_of(found: TokenMatch) -> usize {
    usize::from(found >> CODE_BITS) + 1
}

/// Hashes a prefix of `len` bytes, padded with zeros, by multiplying its halves and folding the
/// product. The length is mixed in because a prefix may itself end in zeros.
#[inline(always)]
fn hash(prefix: u128, len: usize) -> u64 {
    let low = (prefix as u64 ^ HASH_SEEDS[0]).wrapping_add((len as u64) << LENGTH_SHIFT);
    let product = u128::from(low) * u128::from((prefix >> 64) as u64 ^ HASH_SEEDS[1]);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn bucket_of(hash: u64) -> usize {
    (hash >> (u64::BITS - BUCKET_BITS)) as usize
}

/// Returns the slot of `hash`. This uses bits from 32 up, which neither the bucket nor the
/// fingerprint does.
#[inline(always)]
fn slot_of(hash: u64, displacement: u16) -> usize {
    ((hash >> 32) as usize ^ usize::from(displacement)) % SLOTS
}

impl Matcher {
    /// Builds the table for `tokens`, whose positions are their codes. Every single byte must be
    /// among them.
    pub fn new(tokens: &[&[u8]]) -> Box<Self> {
        let mut matcher = Box::new(Self {
            tokens: [0; MAX_TOKENS],
            single_bytes: [0; 256],
            displacements: [0; BUCKETS],
            slots: [0; SLOTS],
        });
        let mut known = HashMap::with_capacity_and_hasher(tokens.len(), <_>::default());
        for (code, &token) in tokens.iter().enumerate() {
            bytemuck::bytes_of_mut(&mut matcher.tokens[code])[..token.len()].copy_from_slice(token);
            known.insert(token, ((token.len() - 1) << CODE_BITS | code) as TokenMatch);
            if let [byte] = token {
                matcher.single_bytes[usize::from(*byte)] = code as TokenMatch;
            }
        }
        // A search for a token takes the steps that are the set bits of its length less one. Make
        // an entry for the prefix that each of those steps reaches.
        let mut entries = Vec::with_capacity(tokens.len() * LENGTH_STEPS.len());
        for (&token, &padded) in tokens.iter().zip(&matcher.tokens) {
            let mut len = 1;
            for step in LENGTH_STEPS.into_iter().filter(|step| (token.len() - 1) & step != 0) {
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

    /// Puts `entries`, which are sorted by hash, into slots by the method of "hash and displace".
    ///
    /// Each bucket gets the first displacement that moves all of its hashes to free slots. The
    /// largest buckets go first, while most slots are free. One that fits nowhere is left out,
    /// which only makes some matches shorter.
    fn place(&mut self, entries: &[(u64, TokenMatch)]) {
        let mut buckets: Vec<_> =
            entries.chunk_by(|a, b| bucket_of(a.0) == bucket_of(b.0)).collect();
        buckets.sort_by_key(|bucket| Reverse(bucket.len()));
        for bucket in buckets {
            let is_free = |&displacement: &u16| {
                bucket.iter().all(|it| self.slots[slot_of(it.0, displacement)] == 0)
            };
            if let Some(displacement) = (0..MAX_DISPLACEMENTS).find(is_free) {
                self.displacements[bucket_of(bucket[0].0)] = displacement;
                for &(hash, found) in bucket {
                    self.slots[slot_of(hash, displacement)] =
                        hash as u32 & FINGERPRINT_MASK | u32::from(found);
                }
            }
        }
    }

    /// Finds a token at the start of each of `texts`, no longer than its limit, which is at least
    /// 1.
    ///
    /// A text is the next 16 bytes, little-endian. The `N` searches go in step, so that the
    /// processor overlaps their loads.
    #[inline(always)]
    pub fn find<const N: usize>(&self, texts: [u128; N], limits: [usize; N]) -> [TokenMatch; N] {
        let mut lengths = [1; N];
        let mut best = [0; N];
        for step in LENGTH_STEPS {
            for lane in 0..N {
                let longer = lengths[lane] + step;
                let hash = hash(texts[lane] & LOW_BYTES[longer.min(MAX_TOKEN_SIZE)], longer);
                let slot = self.slots[slot_of(hash, self.displacements[bucket_of(hash)])];
                // The fingerprints are equal if the XOR leaves only the bits of the match.
                let is_same = (slot ^ hash as u32) < 1 << TokenMatch::BITS;
                let hit = is_same & (longer <= limits[lane]);
                lengths[lane] = select_unpredictable(hit, longer, lengths[lane]);
                best[lane] = select_unpredictable(hit, slot as TokenMatch, best[lane]);
            }
        }
        for lane in 0..N {
            let text = texts[lane];
            let len = length_of(best[lane]);
            // If no probe hit, or one hit an empty slot by chance, the match is 0. That reads as a
            // length of 1, so it gives way to the single byte too.
            let token = self.tokens[usize::from(code_of(best[lane]))];
            let exact = (len > 1) & (len <= limits[lane]) & (text & LOW_BYTES[len] == token);
            let single = self.single_bytes[usize::from(text as u8)];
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

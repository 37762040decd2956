//! Turns strings into OnPair codes, by taking the longest token that matches at each point.
//!
//! A match cannot start until the one before it has given its length, so one stream of matches
//! leaves the processor mostly waiting on memory. The parser therefore runs several streams at
//! once:
//!
//! 1. Strings are copied end to end into a [`Batch`] of 16 KiB. A long string spans batches.
//! 2. For each byte, the batch notes how many bytes its string has left, so that no token runs past
//!    the end of a string.
//! 3. The text is cut into eight stretches, or *lanes*, and each step matches one token in every
//!    lane. The lanes are independent, so the processor overlaps their work. All this is on one
//!    thread.
//! 4. The lanes' codes are appended to the output in order.
//!
//! A cut within a string can split what would have been one token. That costs a code or so, and the
//! string still decodes to the same bytes.

use super::matcher::{Matcher, code_of, length_of};
use super::tokens::MAX_TOKEN_SIZE;
use crate::kernels::with_simd;

/// The bytes of text that are parsed together.
const BATCH_LEN: usize = 16 << 10;
/// How many stretches of a batch are matched in step.
const LANES: usize = 8;
/// A batch with less text than this is parsed as one lane, since each cut may cost a code.
const MIN_LEN_FOR_LANES: usize = 1024;
/// A cut between lanes moves forward to the end of a string if that is nearer than this.
const MAX_CUT_SHIFT: usize = 128;

/// In [`Batch::bytes_left`], this marks a byte whose string goes on for longer than any token.
const FAR_FROM_END: u8 = MAX_TOKEN_SIZE as u8 + 1;
/// What [`Batch::bytes_left`] holds for the last bytes of a string.
const COUNTDOWN: [u8; MAX_TOKEN_SIZE] = [16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1];

/// A flag on the last code of a string, in a bit that no code uses.
const ENDS_STRING: u16 = 1 << 15;

/// An upper bound on the heap that [`parse`] uses besides its result.
pub const SCRATCH_BYTES: usize = size_of::<Batch>() + 2 * BATCH_LEN * size_of::<u32>();

/// The codes of some strings.
pub struct ParsedCodes {
    pub codes: Vec<u16>,
    /// For each string that is not empty, the number of codes up to its end.
    pub ends: Vec<u32>,
}

/// Text that is waiting to be parsed, and the working memory for that.
struct Batch {
    /// The text is the first `len` bytes. The spare ones let 16 bytes be loaded from any position.
    text: [u8; BATCH_LEN + MAX_TOKEN_SIZE],
    len: usize,
    /// Where strings end in the text.
    ends: Vec<u32>,
    /// For each byte of the text, how many its string has left, itself included. The first
    /// [`MAX_TOKEN_SIZE`] entries are spare, so that a countdown can start before the text does.
    bytes_left: [u8; MAX_TOKEN_SIZE + BATCH_LEN],
    /// The codes of each lane, starting at the same index as its text. There is at most one code
    /// for each byte, so the lanes cannot run into each other.
    codes: [u16; BATCH_LEN],
}

/// Turns `strings` into codes. Gives up and returns `None` once there are over `max_codes`.
pub fn parse<'a>(
    matcher: &Matcher,
    strings: impl ExactSizeIterator<Item = &'a [u8]>,
    max_codes: usize,
) -> Option<ParsedCodes> {
    let mut out = ParsedCodes { codes: Vec::new(), ends: Vec::with_capacity(strings.len()) };
    let mut batch = Box::new(Batch {
        text: [0; _],
        len: 0,
        ends: Vec::with_capacity(BATCH_LEN),
        bytes_left: [0; _],
        codes: [0; _],
    });
    out.codes.reserve_exact(max_codes + BATCH_LEN);
    for mut string in strings.filter(|string| !string.is_empty()) {
        while string.len() > BATCH_LEN - batch.len {
            batch.push(string.split_off(..BATCH_LEN - batch.len)?);
            batch.flush(matcher, &mut out);
            if out.codes.len() > max_codes {
                return None;
            }
        }
        batch.push(string);
        batch.ends.push(batch.len as u32);
    }
    batch.flush(matcher, &mut out);
    (out.codes.len() <= max_codes).then_some(out)
}

impl Batch {
    /// Appends `bytes`, which must fit.
    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        self.text[self.len..self.len + bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    /// Parses the text, appends its codes and the ends of its strings to `out`, and empties the
    /// batch.
    fn flush(&mut self, matcher: &Matcher, out: &mut ParsedCodes) {
        self.bytes_left.fill(FAR_FROM_END);
        // The countdown of a short string spills into the strings before it. Going backwards lets
        // their own countdowns overwrite that.
        for &end in self.ends.iter().rev() {
            self.bytes_left[end as usize..][..MAX_TOKEN_SIZE].copy_from_slice(&COUNTDOWN);
        }
        let lanes = with_simd(
            #[inline(always)]
            || self.match_all(matcher),
        );
        // Find the ends with no branch: every code writes its position as the next end, but only
        // one that ends a string moves on to the next slot. The extra slot takes the last writes.
        let mut ended = out.ends.len();
        out.ends.reserve_exact(self.ends.len() + 1);
        out.ends.resize(ended + self.ends.len() + 1, 0);
        for ParseLane { start, written, .. } in lanes {
            let codes = &self.codes[start..written];
            for (&code, end) in codes.iter().zip(out.codes.len() as u32 + 1..) {
                out.ends[ended] = end;
                ended += usize::from(code & ENDS_STRING != 0);
            }
            out.codes.extend(codes.iter().map(|code| code & !ENDS_STRING));
        }
        out.ends.truncate(ended);
        self.ends.clear();
        self.len = 0;
    }

    /// Matches all the text into `self.codes`, and returns the lanes, which say where those are.
    #[inline(always)]
    fn match_all(&mut self, matcher: &Matcher) -> [ParseLane; LANES] {
        // Returns where a lane starts. For a short text, the first lane gets all of it.
        let cut = |lane: usize| {
            let even = if self.len < MIN_LEN_FOR_LANES {
                lane.min(1) * self.len
            } else {
                self.len * lane / LANES
            };
            let next = self.ends.get(self.ends.partition_point(|&end| (end as usize) < even));
            next.map(|&end| end as usize)
                .filter(|end| lane > 0 && end - even < MAX_CUT_SHIFT)
                .unwrap_or(even)
        };
        let mut lanes: [ParseLane; LANES] = std::array::from_fn(|lane| {
            let start = cut(lane);
            ParseLane { start, at: start, end: cut(lane + 1), written: start }
        });
        // Step all the lanes together until one ends, and then finish the others one at a time.
        while lanes.iter().all(|lane| lane.at < lane.end) {
            self.step(matcher, &mut lanes);
        }
        for lane in &mut lanes {
            while lane.at < lane.end {
                self.step(matcher, std::array::from_mut(lane));
            }
        }
        lanes
    }

    /// Matches one token in each lane, and moves the lane past it.
    #[inline(always)]
    fn step<const N: usize>(&mut self, matcher: &Matcher, lanes: &mut [ParseLane; N]) {
        let mut texts = [0; N];
        let mut left = [0; N];
        let mut limits = [0; N];
        for lane in 0..N {
            // The remainders here and below change no index, but they spare bounds checks.
            let at = lanes[lane].at % BATCH_LEN;
            texts[lane] = bytemuck::pod_read_unaligned(&self.text[at..at + MAX_TOKEN_SIZE]);
            left[lane] = usize::from(self.bytes_left[MAX_TOKEN_SIZE + at]);
            limits[lane] = left[lane].min(lanes[lane].end - at);
        }
        let found = matcher.find(texts, limits);
        for (index, lane) in lanes.iter_mut().enumerate() {
            let last = if length_of(found[index]) == left[index] { ENDS_STRING } else { 0 };
            self.codes[lane.written % BATCH_LEN] = code_of(found[index]) | last;
            lane.written += 1;
            lane.at += length_of(found[index]);
        }
    }
}

/// One stretch of a batch's text, `start..end`, and how far it has been parsed.
#[derive(Clone, Copy)]
struct ParseLane {
    start: usize,
    /// The next byte to match.
    at: usize,
    end: usize,
    /// The end of its codes in [`Batch::codes`], where they begin at `start`.
    written: usize,
}

//! Turns strings into codes.
//!
//! Each match waits for the one before, so a batch of text is cut into lanes that take turns, and
//! the processor overlaps their work.

use super::matcher::{Matcher, length_of};
use super::{MAX_TOKEN_SIZE, MAX_TOKENS};
use crate::kernels::with_simd;

const BATCH: usize = 16 << 10;
const LANES: usize = 8;

/// The limit of a byte whose string goes on for longer than any token.
const FAR: u8 = MAX_TOKEN_SIZE as u8 + 1;
const COUNTDOWN: [u8; MAX_TOKEN_SIZE] = [16, 15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1];

/// Marks the last code of a string.
const LAST: u16 = 1 << 15;

/// The heap of a batch.
pub const BATCH_BYTES: usize = size_of::<Batch>() + 2 * BATCH * size_of::<u32>();

/// The codes of some strings.
pub struct Parsed {
    pub codes: Vec<u16>,
    /// For each string that is not empty, the codes up to its end.
    pub ends: Vec<u32>,
}

struct Batch {
    text: [u8; BATCH + MAX_TOKEN_SIZE],
    len: usize,
    /// Where strings end in the text.
    ends: Vec<u32>,
    /// For each byte, after [`MAX_TOKEN_SIZE`] spare ones, how many its string has left.
    limits: [u8; MAX_TOKEN_SIZE + BATCH],
    /// A lane's codes start where its text does.
    codes: [u16; BATCH],
}

/// `None` as soon as there are over `most` codes.
pub fn parse<'a>(
    matcher: &Matcher,
    strings: impl ExactSizeIterator<Item = &'a [u8]>,
    most: usize,
) -> Option<Parsed> {
    let mut out = Parsed { codes: Vec::new(), ends: Vec::with_capacity(strings.len()) };
    let mut batch = Box::new(Batch {
        text: [0; _],
        len: 0,
        ends: Vec::with_capacity(BATCH),
        limits: [0; _],
        codes: [0; _],
    });
    out.codes.reserve_exact(most + BATCH);
    for mut string in strings.filter(|string| !string.is_empty()) {
        while string.len() > BATCH - batch.len {
            batch.push(string.split_off(..BATCH - batch.len)?);
            batch.flush(matcher, &mut out);
            if out.codes.len() > most {
                return None;
            }
        }
        batch.push(string);
        batch.ends.push(batch.len as u32);
    }
    batch.flush(matcher, &mut out);
    (out.codes.len() <= most).then_some(out)
}

impl Batch {
    #[inline]
    fn push(&mut self, bytes: &[u8]) {
        self.text[self.len..self.len + bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len();
    }

    fn flush(&mut self, matcher: &Matcher, out: &mut Parsed) {
        self.limits.fill(FAR);
        // Backwards, so that a short string's countdown is mended by the one before it.
        for &end in self.ends.iter().rev() {
            self.limits[end as usize..][..MAX_TOKEN_SIZE].copy_from_slice(&COUNTDOWN);
        }
        let lanes = with_simd(
            #[inline(always)]
            || self.run(matcher),
        );
        // A code that ends no string writes an end that the next code replaces.
        let mut ended = out.ends.len();
        out.ends.reserve_exact(self.ends.len() + 1);
        out.ends.resize(ended + self.ends.len() + 1, 0);
        for Lane { start, written, .. } in lanes {
            let codes = &self.codes[start..written];
            for (&code, end) in codes.iter().zip(out.codes.len() as u32 + 1..) {
                out.ends[ended] = end;
                ended += usize::from(code & LAST != 0);
            }
            out.codes.extend(codes.iter().map(|code| code & !LAST));
        }
        out.ends.truncate(ended);
        self.ends.clear();
        self.len = 0;
    }

    #[inline(always)]
    fn run(&mut self, matcher: &Matcher) -> [Lane; LANES] {
        // A short text has one lane, and a lane ends with a string if one ends nearby.
        let cut = |lane: usize| {
            let even =
                if self.len < 1024 { lane.min(1) * self.len } else { self.len * lane / LANES };
            let next = self.ends.get(self.ends.partition_point(|&end| (end as usize) < even));
            next.map(|&end| end as usize).filter(|end| lane > 0 && end - even < 128).unwrap_or(even)
        };
        let mut lanes: [Lane; LANES] = std::array::from_fn(|lane| {
            let start = cut(lane);
            Lane { start, at: start, end: cut(lane + 1), written: start }
        });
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

    /// Moves each lane on by one token.
    #[inline(always)]
    fn step<const N: usize>(&mut self, matcher: &Matcher, lanes: &mut [Lane; N]) {
        let (mut texts, mut left, mut limits) = ([0; N], [0; N], [0; N]);
        for lane in 0..N {
            let at = lanes[lane].at % BATCH;
            texts[lane] = bytemuck::pod_read_unaligned(&self.text[at..at + MAX_TOKEN_SIZE]);
            left[lane] = usize::from(self.limits[MAX_TOKEN_SIZE + at]);
            limits[lane] = left[lane].min(lanes[lane].end - at);
        }
        let found = matcher.find(texts, limits);
        for (index, lane) in lanes.iter_mut().enumerate() {
            let last = if length_of(found[index]) == left[index] { LAST } else { 0 };
            self.codes[lane.written % BATCH] = (found[index] % MAX_TOKENS as u16) | last;
            lane.written += 1;
            lane.at += length_of(found[index]);
        }
    }
}

#[derive(Clone, Copy)]
struct Lane {
    start: usize,
    at: usize,
    end: usize,
    /// The end of its codes.
    written: usize,
}

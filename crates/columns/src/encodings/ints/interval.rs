//! The test that encoded numbers answer directly.

/// The numbers from `low` to `span` above it, which may wrap from the largest to the smallest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: i64,
    pub span: u64,
}

impl Interval {
    pub fn new(low: i64, span: u64) -> Self {
        Self { low, span }
    }

    /// From `low` up to `high`, wrapping if that is the smaller.
    pub fn between(low: i64, high: i64) -> Self {
        Self { low, span: high.wrapping_sub(low) as u64 }
    }

    pub fn high(self) -> i64 {
        self.low.wrapping_add_unsigned(self.span)
    }

    /// Which of the numbers in `bounds` are in this.
    #[inline]
    pub fn overlap(self, bounds: Self) -> Overlap {
        let [low, high] = [self.low, self.high()].map(|end| end.wrapping_sub(bounds.low) as u64);
        if bounds.span == 0 || (low > bounds.span && high > bounds.span) {
            return Overlap::Uniform(self.contains(bounds.low));
        }
        Overlap::Distances(if low > bounds.span { 0 } else { low }, high.min(bounds.span))
    }

    /// Every sum of a number in this and one in `other`, unless that is all numbers.
    pub fn plus(self, other: Self) -> Option<Self> {
        Some(Self::new(self.low.wrapping_add(other.low), self.span.checked_add(other.span)?))
    }

    #[inline(always)]
    pub fn contains(self, value: i64) -> bool {
        value.wrapping_sub(self.low) as u64 <= self.span
    }
}

pub enum Overlap {
    /// All, or none.
    Uniform(bool),
    /// From the first distance from the lowest up to the second, wrapping if that is the smaller.
    Distances(u64, u64),
}

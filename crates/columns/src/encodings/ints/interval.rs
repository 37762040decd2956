//! A range of integers: the one test that encoded numbers can answer without being decoded.
//!
//! A filter such as `a <= x && x <= b` becomes an [`Interval`]. It is kept as a low end and a span,
//! so that testing a value takes one wrapping subtraction and one unsigned comparison. An interval
//! may wrap from `i64::MAX` to `i64::MIN`, so "all but these" is an interval too.

/// The numbers from `low` to `low + span`, both included. The addition wraps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: i64,
    pub span: u64,
}

impl Interval {
    pub fn new(low: i64, span: u64) -> Self {
        Self { low, span }
    }

    /// Returns the numbers from `low` up to `high`, both included. If `high` is the smaller, they
    /// wrap around.
    pub fn between(low: i64, high: i64) -> Self {
        Self { low, span: high.wrapping_sub(low) as u64 }
    }

    /// Returns the last number in the interval.
    pub fn high(self) -> i64 {
        self.low.wrapping_add_unsigned(self.span)
    }

    /// Returns which of the numbers in `bounds` are in this interval.
    ///
    /// `bounds` is the range of a block's values. The answer is in offsets from its low end, which
    /// is the form in which a bit-packed block stores them.
    #[inline]
    pub fn overlap(self, bounds: Self) -> Overlap {
        let [low, high] = [self.low, self.high()].map(|end| end.wrapping_sub(bounds.low) as u64);
        // If neither end of the interval lies in the bounds, or they are a single number, all of
        // their numbers get the same answer.
        if bounds.span == 0 || (low > bounds.span && high > bounds.span) {
            return Overlap::Uniform(self.contains(bounds.low));
        }
        // Otherwise clip whichever end lies outside.
        Overlap::Offsets(if low > bounds.span { 0 } else { low }, high.min(bounds.span))
    }

    /// Returns the interval of every sum of a number in this and one in `other`, or `None` if there
    /// would be more such sums than there are 64-bit numbers.
    pub fn plus(self, other: Self) -> Option<Self> {
        Some(Self::new(self.low.wrapping_add(other.low), self.span.checked_add(other.span)?))
    }

    /// Returns whether `value` is in the interval.
    #[inline(always)]
    pub fn contains(self, value: i64) -> bool {
        // A value below `low` wraps to a large offset, so one comparison tests both ends.
        value.wrapping_sub(self.low) as u64 <= self.span
    }
}

/// Which numbers within some bounds are in an [`Interval`].
pub enum Overlap {
    /// All of them if `true`, and none if `false`.
    Uniform(bool),
    /// Those whose offset from the low bound is from the first number up to the second. If the
    /// second is the smaller, the range wraps, and leaves out only the offsets between them.
    Offsets(u64, u64),
}

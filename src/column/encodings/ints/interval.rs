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

    #[inline(always)]
    pub fn contains(self, value: i64) -> bool {
        value.wrapping_sub(self.low) as u64 <= self.span
    }
}

//! Checks that a result has each of its rows exactly once, with a bit for each row.
//!
//! It also shows how an engine charges memory of its own. The bits are on the heap, where the store
//! cannot see them, so a `Reservation` counts them against the query's account.

use anyhow::{Result, ensure};
use forebay::{Account, Reservation};

/// Which of a result's rows, numbered from 0, have been seen.
pub struct Tally {
    bits: Vec<u8>,
    /// How many bits are still clear.
    missing: u64,
    /// Dropping this refunds the account.
    _charge: Reservation,
}

impl Tally {
    pub fn new(account: &Account, rows: u64) -> Result<Self> {
        let bytes = rows.div_ceil(8) as usize;
        // Reserve before allocating, so that a refusal comes before the memory is taken.
        let charge = account.reserve(bytes)?;
        Ok(Self { bits: vec![0; bytes], missing: rows, _charge: charge })
    }

    /// Notes that `row` has been seen. Fails if it was seen before.
    pub fn mark(&mut self, row: u64) -> Result<()> {
        let byte = &mut self.bits[row as usize / 8];
        let bit = 1 << (row % 8);
        ensure!(*byte & bit == 0, "row {row} of the result came twice");
        *byte |= bit;
        self.missing -= 1;
        Ok(())
    }

    /// Fails unless every row has been seen.
    pub fn check_complete(&self) -> Result<()> {
        ensure!(self.missing == 0, "{} rows of the result never came", self.missing);
        Ok(())
    }
}

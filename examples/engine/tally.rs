//! The engine's own memory, on the ledger: a bit for each row that a result must have.

use anyhow::{Result, ensure};
use forebay::{Account, Reservation};

pub struct Tally {
    bits: Vec<u8>,
    missing: u64,
    _charge: Reservation,
}

impl Tally {
    pub fn new(account: &Account, rows: u64) -> Result<Self> {
        let bytes = rows.div_ceil(8) as usize;
        Ok(Self { _charge: account.reserve(bytes)?, bits: vec![0; bytes], missing: rows })
    }

    pub fn mark(&mut self, row: u64) -> Result<()> {
        let (byte, bit) = (&mut self.bits[row as usize / 8], 1 << (row % 8));
        ensure!(*byte & bit == 0, "row {row} of the result came twice");
        *byte |= bit;
        self.missing -= 1;
        Ok(())
    }

    pub fn check_complete(&self) -> Result<()> {
        ensure!(self.missing == 0, "{} rows of the result never came", self.missing);
        Ok(())
    }
}

//! The cached table of made-up sales, which every query reads.
//!
//! Each row follows from its id. So any result can be checked without a second copy of the table,
//! which would not fit in the budget.

use anyhow::{Result, ensure};
use forebay::arrow::array::types::UInt64Type;
use forebay::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array, cast::AsArray};
use forebay::{Account, Store, Table};
use std::{ops::Range, sync::Arc};

const BATCH_ROWS: u64 = 8192;
const CITIES: [&str; 4] = ["Lisbon, Portugal", "Nairobi, Kenya", "Osaka, Japan", "Quito, Ecuador"];

/// The table's size, from which all its rows follow. Each customer has two sales, whose ids are
/// `customers` apart.
#[derive(Clone, Copy)]
pub struct Sales {
    /// How many customers there are, which must be a power of two.
    pub customers: u64,
}

// The positions of the columns.
pub const ID: usize = 0;
pub const CUSTOMER: usize = 1;
pub const AMOUNT: usize = 2;
const CITY: usize = 3;

pub fn u64_values(column: &ArrayRef) -> &[u64] {
    column.as_primitive::<UInt64Type>().values()
}

/// The amount of a sale. It is random so that it does not compress, and small enough that a sum of
/// two cannot overflow.
pub fn amount(id: u64) -> u64 {
    fastrand::Rng::with_seed(id).u64(..1 << 60)
}

fn city(id: u64) -> &'static str {
    CITIES[amount(id) as usize % CITIES.len()]
}

impl Sales {
    pub fn rows(self) -> u64 {
        2 * self.customers
    }

    /// The customer of a sale. Multiplying by an odd number permutes the numbers modulo a power of
    /// two, so customers come in no order, and each comes once in every `customers` ids.
    pub fn customer(self, id: u64) -> u64 {
        id.wrapping_mul(0x2545_f491_4f6c_dd1d) % self.customers
    }

    /// Makes the rows that have these ids.
    pub fn batch(self, ids: Range<u64>) -> Result<RecordBatch> {
        let column = |value: &dyn Fn(u64) -> u64| -> ArrayRef {
            Arc::new(UInt64Array::from_iter_values(ids.clone().map(value)))
        };
        Ok(RecordBatch::try_from_iter([
            ("id", column(&|id| id)),
            ("customer", column(&|id| self.customer(id))),
            ("amount", column(&amount)),
            ("city", Arc::new(StringArray::from_iter_values(ids.clone().map(city)))),
        ])?)
    }

    /// Checks every value of one row of `batch`, and returns the row's id.
    pub fn check(self, batch: &RecordBatch, row: usize) -> Result<u64> {
        let [id, customer, paid] =
            [ID, CUSTOMER, AMOUNT].map(|index| u64_values(batch.column(index))[row]);
        let found = (customer, paid, batch.column(CITY).as_string::<i32>().value(row));
        let expected = (self.customer(id), amount(id), city(id));
        ensure!(id < self.rows() && found == expected, "sale {id} has changed");
        Ok(id)
    }

    /// Writes all the rows to a new table of one partition, which is charged to `account`.
    pub fn cache(self, store: &Store, account: &Account) -> Result<Table> {
        let table = store.dataset("sales").account(account).table(self.batch(0..0)?.schema())?;
        let mut writer = table.writer(0)?;
        for start in (0..self.rows()).step_by(BATCH_ROWS as usize) {
            writer.write(&self.batch(start..self.rows().min(start + BATCH_ROWS))?)?;
        }
        writer.finish()?;
        Ok(table)
    }
}

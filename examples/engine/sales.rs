//! The cached table. Each row follows from its id, so any result can be checked without a copy.

use anyhow::{Result, ensure};
use forebay::arrow::array::types::UInt64Type;
use forebay::arrow::array::{ArrayRef, RecordBatch, StringArray, UInt64Array, cast::AsArray};
use forebay::{Account, Store, Table};
use std::{ops::Range, sync::Arc};

const BATCH_ROWS: u64 = 8192;
const CITIES: [&str; 4] = ["Lisbon, Portugal", "Nairobi, Kenya", "Osaka, Japan", "Quito, Ecuador"];

/// Made-up sales. Each customer has two, whose ids are `customers` apart.
#[derive(Clone, Copy)]
pub struct Sales {
    /// A power of two.
    pub customers: u64,
}

/// The positions of the columns.
pub const ID: usize = 0;
pub const CUSTOMER: usize = 1;
pub const AMOUNT: usize = 2;
const CITY: usize = 3;

pub fn numbers(column: &ArrayRef) -> &[u64] {
    column.as_primitive::<UInt64Type>().values()
}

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

    /// An odd multiplier shuffles the numbers below a power of two.
    pub fn customer(self, id: u64) -> u64 {
        id.wrapping_mul(0x2545_f491_4f6c_dd1d) % self.customers
    }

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

    /// Checks every value of one row, and gives its id.
    pub fn check(self, batch: &RecordBatch, row: usize) -> Result<u64> {
        let [id, customer, paid] = [ID, CUSTOMER, AMOUNT].map(|at| numbers(batch.column(at))[row]);
        let found = (customer, paid, batch.column(CITY).as_string::<i32>().value(row));
        let expected = (self.customer(id), amount(id), city(id));
        ensure!(id < self.rows() && found == expected, "sale {id} has changed");
        Ok(id)
    }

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

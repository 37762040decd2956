//! The keys of the rows that [`Table::replace`](crate::Table::replace) adds, as a set to probe.
//!
//! The set is wanted while a scan runs, and so lies [paused](crate::pool::Stepper) between probes. If
//! others take its memory, the next probe builds it again from the caller's columns.

use crate::account::{Account, Charge};
use crate::arrow::array::{ArrayRef, BooleanArray};
use crate::arrow::row::{RowConverter, Rows, SortField};
use crate::error::{Error, ErrorKind, Result};
use crate::pool::{Loss, Pausable, Reporting, Stepper};
use forebay_columns::with_canonical_floats;
use hashbrown::HashTable;
use std::fmt::Display;
use std::hash::BuildHasher;

pub(super) struct KeySet {
    /// The key columns of the new rows.
    columns: Vec<ArrayRef>,
    /// Turns the key columns of each row into bytes, which are equal exactly when the keys are.
    converter: RowConverter,
    hasher: foldhash::fast::RandomState,
    /// Pays for the table, asking quietly.
    account: Account,
    table: Stepper<Option<KeyTable>>,
}

struct KeyTable {
    keys: Rows,
    /// Indexes into `keys`, one for each distinct key.
    indexes: HashTable<usize>,
    charge: Charge,
}

impl KeySet {
    /// Fails if the columns have a type that cannot be a key.
    pub fn new(columns: Vec<ArrayRef>, account: &Account) -> Result<Self> {
        let fields = columns.iter().map(|it| SortField::new(it.data_type().clone())).collect();
        Ok(Self {
            converter: RowConverter::new(fields).map_err(unusable_key)?,
            columns,
            hasher: Default::default(),
            account: account.reporting(Reporting::Never),
            table: account.stepper(None, account),
        })
    }

    /// For each row of `columns`, whether its key is in the set.
    pub fn contains(&mut self, columns: &[ArrayRef]) -> Result<BooleanArray> {
        let probes = encode(&self.converter, columns)?;
        self.table.step_blocking(|table, _| {
            let KeyTable { keys, indexes, .. } = match table {
                Some(table) => table,
                none => {
                    let keys = encode(&self.converter, &self.columns)?;
                    none.insert(KeyTable::new(keys, &self.hasher, &self.account)?)
                }
            };
            let is_found = probes.iter().map(|probe| {
                let hash = self.hasher.hash_one(probe);
                indexes.find(hash, |&index| keys.row(index) == probe).is_some()
            });
            Ok(BooleanArray::from_iter(is_found))
        })
    }
}

impl KeyTable {
    fn new(keys: Rows, hasher: &impl BuildHasher, account: &Account) -> Result<Self> {
        let mut indexes = HashTable::with_capacity(keys.num_rows());
        let charge = account.charge(keys.size() + indexes.allocation_size())?;
        let hash_of = |&index: &usize| hasher.hash_one(keys.row(index));
        for index in 0..keys.num_rows() {
            let is_equal = |&other: &usize| keys.row(other) == keys.row(index);
            indexes.entry(hash_of(&index), is_equal, hash_of).or_insert(index);
        }
        Ok(Self { keys, indexes, charge })
    }
}

impl Pausable for Option<KeyTable> {
    fn held_bytes(&self, loss: Loss) -> usize {
        self.as_ref().filter(|_| loss == Loss::Time).map_or(0, |table| table.charge.bytes())
    }

    fn give_back(&mut self, _: Loss) {
        *self = None;
    }
}

fn encode(converter: &RowConverter, columns: &[ArrayRef]) -> Result<Rows> {
    // Arrow's row format compares floats by their bits, so give all zeros one form, and all NaNs.
    let mut canonical = Vec::with_capacity(columns.len());
    for column in columns {
        let changed = with_canonical_floats(column).map_err(unusable_key)?;
        canonical.push(changed.unwrap_or_else(|| column.clone()));
    }
    converter.convert_columns(&canonical).map_err(unusable_key)
}

fn unusable_key(cause: impl Display) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("in the key: {cause}"))
}

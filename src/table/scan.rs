//! A scan's settings.

use super::batches::{BatchStream, Batches, Projection};
use super::format::TableFormat;
use crate::account::Account;
use crate::arrow::schema::Schema;
use crate::cache::{Cursor, Dataset, Partition};
use crate::column::Layout;
use crate::error::{Error, ErrorKind, Result};
use std::collections::HashMap;
use std::sync::Arc;

/// Rows in a decoded batch, unless the scan says otherwise.
const BATCH_ROWS: usize = 8192;

/// The settings of a scan; see [`Table::scan`](crate::Table::scan).
#[derive(Debug)]
#[must_use = "the scan starts once it is opened"]
pub struct Scan {
    dataset: Dataset,
    only: Option<Partition>,
    columns: Option<Columns>,
    batch_size: Option<usize>,
    account: Option<Account>,
    unordered: bool,
}

#[derive(Debug)]
enum Columns {
    Named(Vec<String>),
    Numbered(Vec<usize>),
}

impl Scan {
    pub(super) fn new(dataset: Dataset, only: Option<Partition>) -> Self {
        Self { dataset, only, columns: None, batch_size: None, account: None, unordered: false }
    }

    /// Loads and returns only these columns, in this order. With none, batches only count rows.
    pub fn columns(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.columns = Some(Columns::Named(names.into_iter().map(Into::into).collect()));
        self
    }

    /// As [`columns`](Self::columns), by position in the schema.
    pub fn column_indices(mut self, positions: impl IntoIterator<Item = usize>) -> Self {
        self.columns = Some(Columns::Numbered(positions.into_iter().collect()));
        self
    }

    /// The most rows in a batch. The default is 8,192 for a compact table, and a whole segment
    /// for a plain one.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.batch_size = Some(rows);
        self
    }

    /// Charges the scan's own working memory to this account, and not to the table's.
    pub fn account(mut self, account: &Account) -> Self {
        self.account = Some(account.clone());
        self
    }

    /// Lets rows come in any order. The scan then mixes resident and spilled segments, so that
    /// the disk works while the caller does.
    pub fn unordered(mut self) -> Self {
        self.unordered = true;
        self
    }

    /// Starts the scan, as an iterator that blocks on the disk. It reads the partitions as they
    /// are now, whatever is freed or written later.
    ///
    /// Fails if the table has been freed, or a column is unknown or its name ambiguous.
    pub fn open(self) -> Result<Batches> {
        let dataset = &self.dataset;
        let TableFormat { schema, layout, .. } = TableFormat::of(dataset);
        let payer = self.account.as_ref().unwrap_or(dataset.account());
        dataset.account().check_same_store(payer)?;
        let batch_size = self.batch_size.unwrap_or(if *layout == Layout::Plain {
            usize::MAX
        } else {
            BATCH_ROWS
        });
        if batch_size == 0 {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "a scan's batch size must be at least 1",
            ));
        }
        let (columns, projected) = match self.columns {
            None => ((0..schema.fields().len()).collect(), schema.clone()),
            Some(columns) => {
                let columns = columns.resolve(dataset, schema)?;
                let fields: Vec<_> =
                    columns.iter().map(|&column| schema.fields()[column].clone()).collect();
                (columns, Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())))
            }
        };
        let partitions = self.only.map_or_else(|| dataset.snapshot(), |only| Ok(vec![only]))?;
        let mut cursor = Cursor::new(dataset.account(), partitions, Projection(columns), payer)?;
        if self.unordered {
            cursor.interleave(payer)?;
        }
        Ok(Batches::new(dataset, cursor, projected, batch_size, payer))
    }

    /// As [`open`](Self::open), as a `Stream` that leaves the disk work to the store's threads.
    /// A store that has none does it in `poll_next`.
    pub fn stream(self) -> Result<BatchStream> {
        self.open().map(BatchStream)
    }
}

impl Columns {
    fn resolve(self, dataset: &Dataset, schema: &Schema) -> Result<Vec<usize>> {
        let count = schema.fields().len();
        let missing =
            |column| Error::new(ErrorKind::NotFound, format!("{dataset} has no column {column}"));
        match self {
            Self::Numbered(positions) => {
                match positions.iter().find(|&&position| position >= count) {
                    Some(position) => Err(missing(format!("{position}: it has {count}"))),
                    None => Ok(positions),
                }
            }
            Self::Named(names) => {
                let mut positions = HashMap::new();
                for (position, field) in schema.fields().iter().enumerate() {
                    positions
                        .entry(field.name())
                        .and_modify(|found| *found = None)
                        .or_insert(Some(position));
                }
                let find = |name: &String| {
                    positions.get(name).ok_or_else(|| missing(format!("{name:?}")))?.ok_or_else(
                        || {
                            let message = format!(
                                "{dataset} has several columns named {name:?}. Choose by index."
                            );
                            Error::new(ErrorKind::InvalidInput, message)
                        },
                    )
                };
                names.iter().map(find).collect()
            }
        }
    }
}

//! A scan's settings.

use super::batches::{BatchStream, Batches};
use super::fetch::fetch;
use super::format::TableFormat;
use super::reading::{Reader, Request};
use crate::account::Account;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::Schema;
use crate::cache::{Dataset, Partition, SegmentCursor};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{Column, ColumnResolver, Filter, ScanFilter};
use forebay_columns::Layout;
use std::sync::Arc;

/// Rows in a decoded batch, unless the scan says otherwise.
pub(super) const BATCH_ROWS: usize = 8192;

/// The settings of a scan; see [`Table::scan`](crate::Table::scan).
#[derive(Clone, Debug)]
#[must_use = "the scan starts once it is opened"]
pub struct Scan {
    pub(super) dataset: Dataset,
    only: Option<Partition>,
    columns: Option<Vec<Column>>,
    filters: Vec<Filter>,
    pub(super) limit: Option<usize>,
    batch_size: Option<usize>,
    account: Option<Account>,
    unordered: bool,
}

impl Scan {
    pub(super) fn new(dataset: Dataset, only: Option<Partition>) -> Self {
        Self {
            dataset,
            only,
            columns: None,
            filters: Vec::new(),
            limit: None,
            batch_size: None,
            account: None,
            unordered: false,
        }
    }

    /// Loads and returns only these columns, in this order, in place of any chosen before.
    pub fn columns(mut self, columns: impl IntoIterator<Item = impl Into<Column>>) -> Self {
        self.columns = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Returns no column, so that batches only count rows.
    pub fn no_columns(self) -> Self {
        self.columns(None::<Column>)
    }

    /// Returns only the rows for which this, and every filter given before, is true. It may use
    /// columns that are not returned, and a position in it is one in the table's schema.
    ///
    /// Segments that statistics rule out are not loaded, nor is a column of which they show that
    /// every row passes. Of the columns to return, only the rows that pass are decoded. The filter
    /// itself is on the heap, outside the budget. [`open`](Self::open) fails where
    /// [`Filter::check`] does.
    ///
    /// ```
    /// # use forebay::arrow::array::{Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// # let orders = store.table("orders", batch.schema())?;
    /// # orders.get_or_compute(0, |writer| writer.write(&batch))?;
    /// use forebay::col;
    ///
    /// let mut batches = orders.scan().filter(col("id").between(10, 19)).open()?;
    /// assert_eq!(batches.next().unwrap()?.num_rows(), 10);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn filter(mut self, filter: impl Into<Filter>) -> Self {
        self.filters.push(filter.into());
        self
    }

    /// Returns only the first `rows` rows that pass the filter, and lets go of everything with the
    /// last of them. With no filter it loads no segment beyond those rows. With one it reads no
    /// more segments ahead than it has already read.
    ///
    /// ```
    /// # use forebay::arrow::array::{Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// # let orders = store.table("orders", batch.schema())?;
    /// # orders.get_or_compute(0, |writer| writer.write(&batch))?;
    /// let first: Vec<_> = orders.scan().limit(3).open()?.collect::<Result<_, _>>()?;
    /// assert_eq!(first[0].num_rows(), 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn limit(mut self, rows: usize) -> Self {
        self.limit = Some(rows);
        self
    }

    /// The most rows in a batch. The default is 8,192 for a compact table, and a whole segment
    /// for a plain one. A batch has rows of one segment only.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.batch_size = Some(rows);
        self
    }

    /// Charges the scan's list of segments and its decoders to this account, and not to the table's.
    /// The chunks that it loads stay the table's, and an [abort](Account::abort) does not stop it.
    pub fn account(mut self, account: &Account) -> Self {
        self.account = Some(account.clone());
        self
    }

    /// Lets rows come in any order. The scan then mixes resident and spilled segments, so that
    /// the disk works while the caller does. No partition is dropped until it has been read.
    pub fn unordered(mut self) -> Self {
        self.unordered = true;
        self
    }

    /// Starts the scan, as an iterator that blocks on the disk. It reads the partitions as they
    /// are now, whatever is freed or written later.
    ///
    /// Fails if the table has been freed, a column is unknown or its name ambiguous, or the filter
    /// does not [suit](Filter::check) the schema.
    pub fn open(self) -> Result<Batches> {
        let (table, payer, request) = (&self.dataset, self.payer()?, self.request()?);
        let batch_size = self.rows_in_a_batch()?;
        let mut cursor = SegmentCursor::new(table.account(), self.partitions()?, request, payer)?;
        if self.unordered {
            cursor.interleave(payer)?;
        }
        match self.limit {
            Some(rows) if rows == 0 || cursor.selector.filter.passes_everything() => {
                cursor.truncate(rows as u64);
            }
            Some(_) => cursor.ramp_up_read_ahead(),
            None => {}
        }
        let limit = self.limit.map_or(u64::MAX, |rows| rows as u64);
        Ok(Batches::new(cursor, Reader::new(table, payer), batch_size, limit))
    }

    /// As [`open`](Self::open), as a `Stream` that leaves the disk work to the store's threads.
    /// A store that has none does it in `poll_next`.
    pub fn stream(self) -> Result<BatchStream> {
        self.open().map(BatchStream)
    }

    /// The scan's columns of the rows at these positions, as one batch in the order given, with
    /// any repeats. Positions count from 0 through the scan's partitions, by ascending index.
    ///
    /// Loads only the segments that have those rows, and blocks on that. The batch is a copy, which
    /// is the caller's and pins nothing.
    ///
    /// Fails as [`open`](Self::open) and its batches do; with [`ErrorKind::NotFound`] for a position
    /// past the end; with [`ErrorKind::TooLarge`] if the rows overflow a column's offsets or
    /// dictionary keys; and with [`ErrorKind::InvalidInput`] if the scan has a filter or a limit,
    /// or if the rows were written with ordered dictionaries that do not make one order.
    ///
    /// ```
    /// # use forebay::arrow::array::{Int64Array, RecordBatch, cast::AsArray, types::Int64Type};
    /// # let store = forebay::Store::builder().build()?;
    /// # let ids = std::sync::Arc::new(Int64Array::from_iter_values(0..100));
    /// # let batch = RecordBatch::try_from_iter([("id", ids as _)])?;
    /// # let orders = store.table("orders", batch.schema())?;
    /// # orders.get_or_compute(0, |writer| writer.write(&batch))?;
    /// let rows = orders.scan().columns(["id"]).fetch(&[42, 7, 42])?;
    /// assert_eq!(rows.column(0).as_primitive::<Int64Type>().values(), &[42, 7, 42]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn fetch(self, positions: &[u64]) -> Result<RecordBatch> {
        if !self.filters.is_empty() || self.limit.is_some() {
            let message = "rows are fetched by position from a scan with no filter and no limit";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        fetch(&self.dataset, self.partitions()?, self.request()?, self.payer()?, positions)
    }

    pub(super) fn rows_in_a_batch(&self) -> Result<usize> {
        let is_plain = TableFormat::of(&self.dataset).layout == Layout::Plain;
        let batch_size = self.batch_size.unwrap_or(if is_plain { usize::MAX } else { BATCH_ROWS });
        if batch_size == 0 {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "a scan's batch size must be at least 1",
            ));
        }
        Ok(batch_size)
    }

    pub(super) fn payer(&self) -> Result<&Account> {
        let payer = self.account.as_ref().unwrap_or(self.dataset.account());
        self.dataset.account().check_same_store(payer).map(|()| payer)
    }

    pub(super) fn partitions(&self) -> Result<Vec<Partition>> {
        self.only.clone().map_or_else(|| self.dataset.snapshot(), |only| Ok(vec![only]))
    }

    pub(super) fn request(&self) -> Result<Request> {
        let whole = &TableFormat::of(&self.dataset).schema;
        let (names, fields) = (ColumnResolver::new(whole, &self.dataset), whole.fields().clone());
        let columns: Vec<_> = match &self.columns {
            None => (0..fields.len()).collect(),
            Some(all) => all.iter().map(|it| names.find(it)).collect::<Result<_>>()?,
        };
        let schema = if self.columns.is_none() {
            whole.clone()
        } else {
            let chosen: Vec<_> = columns.iter().map(|&column| fields[column].clone()).collect();
            Arc::new(Schema::new_with_metadata(chosen, whole.metadata().clone()))
        };
        Ok(Request { fields, columns, schema, filter: ScanFilter::new(&self.filters, &names)? })
    }
}

//! [`Scan`]: the settings of a read, and the calls that start it.
//!
//! A `Scan` is a builder. Its setters only record what they are given, and all checks happen when
//! it is started, in one of four ways: as an iterator or a stream (`batches.rs`), as a fetch by
//! position (`fetch.rs`), or as an edit (`edit.rs`). Starting it does this:
//!
//! 1. Resolve the columns and the filter against the schema, into a [`ScanRequest`].
//! 2. Take the current version of each partition, all at one moment, under the dataset's mutex.
//! 3. Make a cursor over those versions, and a reader for the segments that it will pin.
//!
//! No chunk is loaded until the first batch is asked for.

use super::batches::{BatchStream, Batches};
use super::fetch::fetch;
use super::format::TableFormat;
use super::request::{ScanRequest, resolver_of};
use super::scan_steps::ScanState;
use super::segment_reader::SegmentReader;
use crate::account::Account;
use crate::arrow::array::RecordBatch;
use crate::arrow::schema::Schema;
use crate::cache::{Dataset, Partition, PartitionList, SegmentCursor};
use crate::error::{Error, ErrorKind, Result};
use crate::filter::{Column, Filter, ScanFilter};
use crate::pool::Reporting;
use forebay_columns::Layout;
use std::sync::Arc;

/// The most rows in a batch of a compact table, unless the scan says otherwise.
pub(super) const DEFAULT_BATCH_ROWS: usize = 8192;

/// The settings of a scan; see [`Table::scan`](crate::Table::scan).
#[derive(Clone, Debug)]
#[must_use = "the scan starts once it is opened"]
pub struct Scan {
    pub(super) dataset: Dataset,
    /// The one version to read. `None` for the current version of every partition.
    only_partition: Option<Partition>,
    /// `None` for all of the table's columns.
    columns: Option<Vec<Column>>,
    filters: Vec<Filter>,
    pub(super) limit: Option<usize>,
    batch_size: Option<usize>,
    account: Option<Account>,
    unordered: bool,
}

impl Scan {
    /// A scan of all rows and columns of every partition.
    pub(super) fn of_table(dataset: Dataset) -> Self {
        Self {
            dataset,
            only_partition: None,
            columns: None,
            filters: Vec::new(),
            limit: None,
            batch_size: None,
            account: None,
            unordered: false,
        }
    }

    /// A scan of all rows and columns of one version of a partition.
    pub(super) fn of_partition(partition: Partition) -> Self {
        let table = partition.dataset().clone();
        Self { only_partition: Some(partition), ..Self::of_table(table) }
    }

    /// Returns only these columns, in this order, in place of any chosen before. Another column is
    /// loaded only if the filter tests it, or if a column that is read shares its chunk or is
    /// stored against it.
    ///
    /// A [field of a struct](Column::field) counts as a column. It is returned under its path, as
    /// in `a.b.c`.
    pub fn columns(mut self, columns: impl IntoIterator<Item = impl Into<Column>>) -> Self {
        self.columns = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// Returns no column, so that batches only count rows.
    pub fn no_columns(self) -> Self {
        self.columns(None::<Column>)
    }

    /// Returns only the rows for which this, and every filter given before, is true. It may test
    /// columns that are not returned. A column that it names by number is counted in the table's
    /// schema, and not among the returned columns.
    ///
    /// A segment is not loaded if its statistics show that no row passes. A column is not loaded
    /// for a test if they show that every row passes it. Of the columns to return, only the rows
    /// that pass are decoded. The filter itself is on the heap, outside the budget.
    ///
    /// The filter is checked when the scan starts, as by [`Filter::check`].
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
    /// last of them. With no filter, the scan loads no segment beyond those rows. With a filter, it
    /// reads no more segments ahead than it has already read.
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

    /// Sets the most rows in a batch. The default is 8,192 for a compact table, and a whole segment
    /// for a plain one. A batch has rows of one segment only, and may end a little early where that
    /// decodes faster. A table of very many columns gives fewer rows, so that a batch stays within
    /// about an eighth of the memory limit.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.batch_size = Some(rows);
        self
    }

    /// Charges the scan's list of segments and its decoders to this account, and not to the
    /// table's. The chunks that it loads stay the table's, and an [abort](Account::abort) does not
    /// stop it.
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
    /// # Errors
    ///
    /// - [`ErrorKind::Freed`] if the scan is of a whole table, and that has been freed.
    /// - [`ErrorKind::NotFound`] if there is no such column.
    /// - [`ErrorKind::InvalidInput`] if a column's name is ambiguous, or the batch size is zero.
    /// - Those of [`Filter::check`], if the filter does not suit the schema.
    /// - [`ErrorKind::ForeignHandle`] if the scan's [account](Self::account) is of another store.
    /// - [`ErrorKind::OutOfMemory`] if that account has no room for the scan's list of segments.
    ///
    /// Errors in loading and decoding come later, as items of [`Batches`].
    pub fn open(self) -> Result<Batches> {
        let table = &self.dataset;
        let payer = self.payer()?;
        let request = self.request()?;
        let batch_size = self.max_batch_rows()?;
        let mut cursor = SegmentCursor::new(table.account(), self.partitions()?, request, payer)?;
        if self.unordered {
            cursor.interleave(payer)?;
        }
        match self.limit {
            // We know exactly which rows will be returned, so the cursor need go no further.
            Some(rows) if rows == 0 || cursor.selector.filter.passes_everything() => {
                cursor.truncate(rows as u64);
            }
            // Any segment may be the last that is needed, so do not read far ahead at first.
            Some(_) => cursor.ramp_up_read_ahead(),
            None => {}
        }
        let limit = self.limit.map_or(u64::MAX, |rows| rows as u64);
        let reader = SegmentReader::new(table, &payer.reporting(Reporting::Never));
        let state = ScanState::new(cursor.for_steps(), reader, batch_size, limit);
        let batches = Batches::new(state, payer, table.account());
        Ok(if self.limit.is_none() { batches.taking_hints(table) } else { batches })
    }

    /// As [`open`](Self::open), as a `Stream` that does not block the thread that polls it. A store
    /// that has no threads does its disk work in `poll_next`.
    ///
    /// This call itself can block, as `open` can, to make room for the scan's list of segments. In a
    /// task, use [`stream_async`](Self::stream_async).
    ///
    /// # Errors
    ///
    /// Those of [`open`](Self::open).
    pub fn stream(self) -> Result<BatchStream> {
        let offloader = self.dataset.account().offloader();
        self.open().map(|batches| BatchStream::new(batches, offloader))
    }

    /// Returns the rows at these positions, with the scan's columns, as one batch. They come in the
    /// order given, with any repeats. Positions count the live rows from 0, through the scan's
    /// partitions by ascending index.
    ///
    /// Loads only the segments that have those rows, and blocks on that. The batch is a copy, which
    /// is the caller's and pins nothing.
    ///
    /// # Errors
    ///
    /// - Those of [`open`](Self::open), and of its [`Batches`].
    /// - [`ErrorKind::NotFound`] for a position past the end.
    /// - [`ErrorKind::TooLarge`] if the rows overflow a column's offsets or dictionary keys.
    /// - [`ErrorKind::InvalidInput`] if the scan has a filter or a limit, or if the rows were
    ///   written with ordered dictionaries that do not make one order.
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

    /// The most rows in a batch. Fails if the caller set that to zero.
    pub(super) fn max_batch_rows(&self) -> Result<usize> {
        // A plain table's batch costs no decoding and no heap, so there is no reason to cut it.
        let is_plain = TableFormat::of(&self.dataset).layout == Layout::Plain;
        let default_rows = if is_plain { usize::MAX } else { DEFAULT_BATCH_ROWS };
        let batch_size = self.batch_size.unwrap_or(default_rows);
        if batch_size == 0 {
            let message = "a scan's batch size must be at least 1";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(batch_size)
    }

    /// The account that pays for the scan's own memory. Fails if it belongs to another store.
    pub(super) fn payer(&self) -> Result<&Account> {
        let payer = self.account.as_ref().unwrap_or(self.dataset.account());
        self.dataset.account().check_same_store(payer)?;
        Ok(payer)
    }

    /// The versions to read, by ascending index. For a whole table they are those of this moment.
    pub(super) fn partitions(&self) -> Result<PartitionList> {
        match &self.only_partition {
            Some(partition) => Ok(vec![partition.clone()].into()),
            None => self.dataset.snapshot(),
        }
    }

    /// Resolves the scan's columns and filters against the table's schema.
    pub(super) fn request(&self) -> Result<ScanRequest> {
        let TableFormat { schema, flat, .. } = TableFormat::of(&self.dataset);
        let table_fields = flat.stored().fields().clone();
        let resolver = resolver_of(&self.dataset);
        let (output_columns, output_schema) = match &self.columns {
            None => ((0..table_fields.len()).collect(), schema.clone()),
            Some(columns) => {
                let chosen =
                    columns.iter().map(|it| resolver.find(it)).collect::<Result<Vec<_>>>()?;
                let fields = Vec::from_iter(chosen.iter().map(|&column| flat.selected(column)));
                let output_schema = Schema::new_with_metadata(fields, schema.metadata().clone());
                (
                    chosen.iter().flat_map(|&column| flat.span(column)).collect(),
                    Arc::new(output_schema),
                )
            }
        };
        let filter = ScanFilter::new(&self.filters, &resolver)?;
        Ok(ScanRequest { table_fields, output_columns, output_schema, filter })
    }
}

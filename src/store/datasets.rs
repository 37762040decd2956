//! A dataset's settings, and the choice of its format.
//!
//! The setters cannot fail, and the format is named last. So a setter only notes what may turn out
//! wrong, such as two storage levels or a setting that only tables have. `DatasetBuilder::create`
//! then checks those notes against the format, has the catalog create the dataset, and enters it in
//! the scope if there is one.

use super::{Scope, Store};
use crate::account::Account;
use crate::cache::{
    Dataset, DatasetFormat, DatasetSettings, PartitionWriter, RebuildFunction, StorageLevel,
};
use crate::error::{Error, ErrorKind, Result};
use crate::records::{Blobs, Lists, Pods, RecordFormat, Tag, Values};
#[cfg(feature = "arrow")]
use crate::{
    arrow::schema::SchemaRef,
    table::{Table, TableFormat, readable_variants_of, schema_of},
};
use bytemuck::Pod;
#[cfg(feature = "arrow")]
use forebay_columns::Layout;
use serde::{Serialize, de::DeserializeOwned};

/// The settings of a new dataset. The last call names its format, and creates it.
///
/// # Errors
///
/// That last call fails with:
///
/// - [`ErrorKind::AlreadyExists`] if the name is taken; see [`existing_ok`](Self::existing_ok).
/// - [`ErrorKind::InvalidInput`] if the settings contradict each other, or one is only for tables
///   and the format is another.
/// - [`ErrorKind::TypeMismatch`] if the rebuild function writes another format, or `existing_ok`
///   finds a dataset of another.
/// - [`ErrorKind::ForeignHandle`] if the [account](Self::account) is another store's.
/// - [`ErrorKind::Freed`] if the scope has ended.
/// - [`ErrorKind::OutOfMemory`] or [`ErrorKind::TooLarge`] if the budget has no room for the
///   dataset's description, and [`ErrorKind::Aborted`] if the account has been aborted.
#[must_use = "the dataset exists once its format is named"]
pub struct DatasetBuilder<'a> {
    store: &'a Store,
    scope: Option<&'a Scope>,
    settings: DatasetSettings,
    /// Checks that the rebuild function writes a given format. The error says what it does write.
    check_rebuild_format: fn(&dyn DatasetFormat) -> Result<(), String>,
    /// Why the settings contradict each other, if they do.
    conflict: Option<&'static str>,
    /// The name of a setting that was given, and that only tables have.
    table_only_setting: Option<&'static str>,
    #[cfg(feature = "arrow")]
    layout: Layout,
    #[cfg(feature = "arrow")]
    compacts_automatically: bool,
}

impl<'a> DatasetBuilder<'a> {
    pub(super) fn new(store: &'a Store, scope: Option<&'a Scope>, name: Option<String>) -> Self {
        let parent = scope.map_or(&store.account, Scope::account).clone();
        Self {
            store,
            scope,
            settings: DatasetSettings {
                name,
                parent,
                existing_ok: false,
                bound: false,
                level: StorageLevel::Spillable,
                keeps_headroom: true,
                rebuild: None,
            },
            check_rebuild_format: |_| Ok(()),
            conflict: None,
            table_only_setting: None,
            #[cfg(feature = "arrow")]
            layout: Layout::default(),
            #[cfg(feature = "arrow")]
            compacts_automatically: true,
        }
    }

    /// Puts the dataset's account below this one, and not directly below the store's.
    pub fn account(mut self, parent: &Account) -> Self {
        self.settings.parent = parent.clone();
        self
    }

    /// If the name is taken by a dataset of the same format, returns that one, with the account and
    /// the storage level that it has. This lets every worker of an engine make the same call. It is
    /// still an error if only one of the two is [bound](Self::bound).
    pub fn existing_ok(mut self) -> Self {
        self.settings.existing_ok = true;
        self
    }

    /// Binds the partitions to this executor: they refuse export, and their tickets tell a
    /// scheduler that tasks must come to them. By default they are movable.
    pub fn bound(mut self) -> Self {
        self.settings.bound = true;
        self
    }

    /// For a table whose rows will not be deleted. Under a [quota](crate::StoreBuilder::disk_quota)
    /// a store otherwise stops new data early, to keep room for deleting and compacting. Without
    /// that room, both may fail once the quota is full.
    #[cfg(feature = "arrow")]
    pub fn without_headroom(mut self) -> Self {
        self.settings.keeps_headroom = false;
        self.table_only_setting = Some("without_headroom");
        self
    }

    /// Never spills the partitions. Where they do not fit, writing fails.
    pub fn memory_only(self) -> Self {
        self.storage_level(StorageLevel::MemoryOnly)
    }

    fn storage_level(mut self, level: StorageLevel) -> Self {
        let before = std::mem::replace(&mut self.settings.level, level);
        if let (StorageLevel::MemoryOnly, StorageLevel::Droppable { .. })
        | (StorageLevel::Droppable { .. }, StorageLevel::MemoryOnly) = (before, level)
        {
            self.conflict = Some("a dataset cannot be both `memory_only` and `droppable`");
        }
        self
    }

    /// Under pressure drops whole partitions instead of spilling them, and has `rebuild` write
    /// them again when they are next read; see [`rebuild`](Self::rebuild) for its contract.
    ///
    /// `cost` is what rebuilding a byte costs, in any unit that the store's datasets share. Among
    /// partitions that are not in repeated use, the cheapest go first. One that is being written
    /// or read cannot be dropped, and spills if nothing else will make room.
    ///
    /// ```
    /// use forebay::PodWriter;
    ///
    /// # let store = forebay::Store::builder().build()?;
    /// let fill = |index: usize, writer: &mut PodWriter<u64>| writer.push(&(index as u64).pow(2));
    /// let squares = store.dataset("squares").droppable(1, fill).pods::<u64>()?;
    /// let twelve = squares.get_or_compute(12, |writer| fill(12, writer))?;
    /// store.account().spill()?;
    /// assert_eq!(twelve.get(0)?, 144);
    /// assert_eq!(store.stats().disk_bytes_written, 0);
    /// # Ok::<(), forebay::Error>(())
    /// ```
    pub fn droppable<W: PartitionWriter>(
        self,
        cost: u64,
        rebuild: impl Fn(usize, &mut W) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.storage_level(StorageLevel::Droppable { cost }).rebuild(rebuild)
    }

    /// Has `rebuild` write a partition again, given its index, if its disk copy turns out damaged
    /// or lost. The read that finds that out then goes on from the same row.
    ///
    /// The function **must reproduce the partition**: the same rows in the same order. Another
    /// number of rows fails the read with [`ErrorKind::NotReproduced`]; other differences cannot
    /// be seen. It runs once however many readers wait, on a reader's thread, even inside a
    /// stream's `poll_next`. The partition keeps its version, so tickets stay valid.
    ///
    /// The function may read other datasets, which are rebuilt in turn, in a chain of any length.
    /// Past 64 nested rebuilds the chain goes on in a thread of its own while the reader waits, so
    /// that no stack overflows. Rebuilds that need each other in a cycle fail.
    ///
    /// The store owns the function until the dataset is freed and its last reader has ended. So it
    /// should capture the datasets and accounts that it needs, or a
    /// [`WeakStore`](crate::WeakStore), and no [`Store`] or [`Scope`], which would then own itself.
    pub fn rebuild<W: PartitionWriter>(
        mut self,
        rebuild: impl Fn(usize, &mut W) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.check_rebuild_format = W::check;
        self.settings.rebuild = Some(RebuildFunction::new(move |index, draft| {
            W::fill(draft, |writer| rebuild(index, writer))
        }));
        self
    }

    /// How a table stores its columns. The default is [`Layout::Compact`].
    #[cfg(feature = "arrow")]
    pub fn layout(mut self, layout: Layout) -> Self {
        self.layout = layout;
        self.table_only_setting = Some("layout");
        self
    }

    /// Keeps a table's changes from compacting it, which leaves that to [`Table::compact`].
    #[cfg(feature = "arrow")]
    pub fn manual_compaction(mut self) -> Self {
        self.compacts_automatically = false;
        self.table_only_setting = Some("manual_compaction");
        self
    }

    /// Creates a table of Arrow record batches.
    ///
    /// # Errors
    ///
    /// Those of creating any dataset; see [`DatasetBuilder`].
    #[cfg(feature = "arrow")]
    pub fn table(self, schema: SchemaRef) -> Result<Table> {
        let format = TableFormat::new(schema, self.layout, self.compacts_automatically);
        Self { table_only_setting: None, ..self }.create(format)?.try_into()
    }

    /// Creates a table with a column for each field of the serde struct `T`; see
    /// [`TableWriter::write_structs`](crate::TableWriter::write_structs).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::TypeMismatch`] if the columns cannot be told from the type alone, as with a
    /// recursive type, an enum marked `untagged` or `tag`, a flattened field or
    /// `serde_json::Value`. Otherwise those of creating any dataset; see [`DatasetBuilder`].
    #[cfg(feature = "arrow")]
    pub fn table_of<T: DeserializeOwned>(self) -> Result<Table> {
        let schema = schema_of::<T>()?;
        let readable_variants = readable_variants_of::<T>(&schema);
        let mut format = TableFormat::new(schema, self.layout, self.compacts_automatically);
        format.readable_variants = readable_variants;
        Self { table_only_setting: None, ..self }.create(format)?.try_into()
    }

    /// Creates a dataset of raw bytes.
    ///
    /// # Errors
    ///
    /// Those of creating any dataset; see [`DatasetBuilder`].
    pub fn blobs(self) -> Result<Blobs> {
        self.create(RecordFormat::blobs())?.try_into()
    }

    /// Creates a dataset of plain records. `T` must have a size, and an alignment of at most 64.
    ///
    /// # Errors
    ///
    /// Those of creating any dataset; see [`DatasetBuilder`].
    pub fn pods<T: Pod + Tag>(self) -> Result<Pods<T>> {
        self.create(RecordFormat::pods::<T>())?.try_into()
    }

    /// Creates a dataset whose records are a header and a slice of items. `T` must have a size,
    /// and both types an alignment of at most 64.
    ///
    /// # Errors
    ///
    /// Those of creating any dataset; see [`DatasetBuilder`].
    pub fn lists<H: Pod + Tag, T: Pod + Tag>(self) -> Result<Lists<H, T>> {
        self.create(RecordFormat::lists::<H, T>())?.try_into()
    }

    /// Creates a dataset of serde values.
    ///
    /// # Errors
    ///
    /// Those of creating any dataset; see [`DatasetBuilder`].
    pub fn values<T: Serialize + DeserializeOwned + Tag>(self) -> Result<Values<T>> {
        self.create(RecordFormat::values::<T>())?.try_into()
    }

    fn create(self, format: impl DatasetFormat + PartialEq + Clone) -> Result<Dataset> {
        let misplaced =
            self.table_only_setting.map(|it| format!("`{it}` is for tables, not for {format}"));
        if let Some(why) = self.conflict.map(String::from).or(misplaced) {
            return Err(Error::new(ErrorKind::InvalidInput, why));
        }
        self.store.account.check_same_store(&self.settings.parent)?;
        (self.check_rebuild_format)(&format).map_err(|writes| {
            Error::new(
                ErrorKind::TypeMismatch,
                format!(
                    "the dataset is to hold {format}, but its rebuild function writes {writes}"
                ),
            )
        })?;
        let (dataset, is_new) = self.store.catalog.create(self.settings, format)?;
        // A dataset that `existing_ok` found is not this scope's to free. A new one whose scope has
        // ended is freed here, since nothing else would free it.
        if let Some(scope) = self.scope.filter(|_| is_new) {
            scope.adopt(&dataset).inspect_err(|_| dataset.free())?;
        }
        Ok(dataset)
    }
}

impl std::fmt::Debug for DatasetBuilder<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DatasetBuilder").field("name", &self.settings.name).finish_non_exhaustive()
    }
}

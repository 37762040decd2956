//! A dataset's settings, and the choice of its format.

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
/// That call fails if the name is taken, the account is another store's, the settings do not suit
/// each other or the format, or the budget has no room for the dataset's description.
#[must_use = "the dataset exists once its format is named"]
pub struct DatasetBuilder<'a> {
    store: &'a Store,
    scope: Option<&'a Scope>,
    settings: DatasetSettings,
    /// Whether the rebuild function writes a given format; if not, what it does write.
    rebuild_suits: fn(&dyn DatasetFormat) -> Result<(), String>,
    /// What is wrong with the settings, whatever the format.
    conflict: Option<&'static str>,
    /// A setting that was given, and that only tables have.
    for_tables: Option<&'static str>,
    #[cfg(feature = "arrow")]
    layout: Layout,
    #[cfg(feature = "arrow")]
    compacts: bool,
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
            rebuild_suits: |_| Ok(()),
            conflict: None,
            for_tables: None,
            #[cfg(feature = "arrow")]
            layout: Layout::default(),
            #[cfg(feature = "arrow")]
            compacts: true,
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
        self.for_tables = Some("without_headroom");
        self
    }

    /// Never spills the partitions. Where they do not fit, writing fails.
    pub fn memory_only(self) -> Self {
        self.level(StorageLevel::MemoryOnly)
    }

    fn level(mut self, level: StorageLevel) -> Self {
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
        self.level(StorageLevel::Droppable { cost }).rebuild(rebuild)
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
    /// should capture the datasets and accounts that it needs, or a [`WeakStore`](crate::WeakStore),
    /// and no [`Store`] or [`Scope`], which would then own itself.
    pub fn rebuild<W: PartitionWriter>(
        mut self,
        rebuild: impl Fn(usize, &mut W) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.rebuild_suits = W::check;
        self.settings.rebuild = Some(RebuildFunction::new(move |index, draft| {
            W::fill(draft, |writer| rebuild(index, writer))
        }));
        self
    }

    /// How a table stores its columns. The default is [`Layout::Compact`].
    #[cfg(feature = "arrow")]
    pub fn layout(mut self, layout: Layout) -> Self {
        (self.layout, self.for_tables) = (layout, Some("layout"));
        self
    }

    /// Keeps a table's changes from compacting it, which leaves that to [`Table::compact`].
    #[cfg(feature = "arrow")]
    pub fn manual_compaction(mut self) -> Self {
        (self.compacts, self.for_tables) = (false, Some("manual_compaction"));
        self
    }

    /// Creates a table of Arrow record batches.
    #[cfg(feature = "arrow")]
    pub fn table(self, schema: SchemaRef) -> Result<Table> {
        let format = TableFormat::new(schema, self.layout, self.compacts);
        Self { for_tables: None, ..self }.create(format)?.try_into()
    }

    /// Creates a table with a column for each field of the serde struct `T`; see
    /// [`TableWriter::write_structs`](crate::TableWriter::write_structs). Fails if its shape
    /// cannot be told from the type alone, as with a recursive type, an enum marked `untagged` or
    /// `tag`, a flattened field or `serde_json::Value`.
    #[cfg(feature = "arrow")]
    pub fn table_of<T: DeserializeOwned>(self) -> Result<Table> {
        let schema = schema_of::<T>()?;
        let readable_variants = readable_variants_of::<T>(&schema);
        let mut format = TableFormat::new(schema, self.layout, self.compacts);
        format.readable_variants = readable_variants;
        Self { for_tables: None, ..self }.create(format)?.try_into()
    }

    /// Creates a dataset of raw bytes.
    pub fn blobs(self) -> Result<Blobs> {
        self.create(RecordFormat::blobs())?.try_into()
    }

    /// Creates a dataset of plain records. `T` must have a size, and an alignment of at most 64.
    pub fn pods<T: Pod + Tag>(self) -> Result<Pods<T>> {
        self.create(RecordFormat::pods::<T>())?.try_into()
    }

    /// Creates a dataset whose records are a header and a slice of items. `T` must have a size,
    /// and both types an alignment of at most 64.
    pub fn lists<H: Pod + Tag, T: Pod + Tag>(self) -> Result<Lists<H, T>> {
        self.create(RecordFormat::lists::<H, T>())?.try_into()
    }

    /// Creates a dataset of serde values.
    pub fn values<T: Serialize + DeserializeOwned + Tag>(self) -> Result<Values<T>> {
        self.create(RecordFormat::values::<T>())?.try_into()
    }

    fn create(self, format: impl DatasetFormat + PartialEq + Clone) -> Result<Dataset> {
        let unsuited = self.for_tables.map(|it| format!("`{it}` is for tables, not for {format}"));
        if let Some(why) = self.conflict.map(String::from).or(unsuited) {
            return Err(Error::new(ErrorKind::InvalidInput, why));
        }
        self.store.account.check_same_store(&self.settings.parent)?;
        (self.rebuild_suits)(&format).map_err(|writes| {
            Error::new(
                ErrorKind::TypeMismatch,
                format!(
                    "the dataset is to hold {format}, but its rebuild function writes {writes}"
                ),
            )
        })?;
        let (dataset, is_new) = self.store.catalog.create(self.settings, format)?;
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

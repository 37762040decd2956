//! A dataset's settings, and the choice of its format.

use super::Store;
use crate::account::Account;
use crate::cache::{Dataset, Format, Settings};
use crate::error::Result;
use crate::records::{BlobFormat, Blobs};
#[cfg(feature = "arrow")]
use crate::{
    arrow::schema::SchemaRef,
    column::Layout,
    table::{Table, TableFormat},
};

/// The settings of a new dataset. The last call names its format, and creates it.
///
/// That call fails if the name is taken, the account is another store's, or the budget has no
/// room for the dataset's description.
#[derive(Debug)]
#[must_use = "the dataset exists once its format is named"]
pub struct DatasetBuilder<'a> {
    store: &'a Store,
    settings: Settings,
    #[cfg(feature = "arrow")]
    layout: Layout,
}

impl<'a> DatasetBuilder<'a> {
    pub(super) fn new(store: &'a Store, name: Option<String>) -> Self {
        Self {
            store,
            settings: Settings { name, parent: store.account.clone(), existing_ok: false },
            #[cfg(feature = "arrow")]
            layout: Layout::default(),
        }
    }

    /// Puts the dataset's account below this one, and not directly below the store's.
    pub fn account(mut self, parent: &Account) -> Self {
        self.settings.parent = parent.clone();
        self
    }

    /// If the name is taken by a dataset of the same format, returns that one as it is.
    /// This lets every worker of an engine make the same call.
    pub fn existing_ok(mut self) -> Self {
        self.settings.existing_ok = true;
        self
    }

    /// How a table stores its columns. The default is [`Layout::Compact`].
    #[cfg(feature = "arrow")]
    pub fn layout(mut self, layout: Layout) -> Self {
        self.layout = layout;
        self
    }

    /// Creates a table of Arrow record batches.
    #[cfg(feature = "arrow")]
    pub fn table(self, schema: SchemaRef) -> Result<Table> {
        let format = TableFormat::new(schema, self.layout);
        self.create(format)?.try_into()
    }

    /// Creates a dataset of raw bytes.
    pub fn blobs(self) -> Result<Blobs> {
        self.create(BlobFormat)?.try_into()
    }

    fn create(self, format: impl Format + PartialEq + Clone) -> Result<Dataset> {
        self.store.account.check_same_store(&self.settings.parent)?;
        self.store.catalog.create(self.settings, format)
    }
}

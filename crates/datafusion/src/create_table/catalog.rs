//! Views of DataFusion's own catalogues, which see a table being created.
//!
//! They keep nothing, and are made as they are asked for. A user's own catalogues and schemas are handed out as
//! they are, since their owner may downcast them, or the tables that they are given.

use super::guess::{note_free_name, put_back_optimised_plan, take_optimised_plan};
use super::written::table_to_register;
use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, DynamicFileCatalog, MemoryCatalogProvider,
    MemoryCatalogProviderList, MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::error::Result;
use std::sync::Arc;

type ListRef = Arc<dyn CatalogProviderList>;
type CatalogRef = Arc<dyn CatalogProvider>;
type SchemaProviderRef = Arc<dyn SchemaProvider>;
type TableRef = Arc<dyn TableProvider>;

/// A view of the same catalogues.
pub fn watched(list: ListRef) -> ListRef {
    // What `enable_url_table` installs hands out wrappers of its own, which nobody can downcast.
    let watches_all = list.is::<DynamicFileCatalog>();
    if watches_all || list.is::<MemoryCatalogProviderList>() {
        Arc::new(Watched { inner: list, watches_all })
    } else {
        list
    }
}

/// Whether a lookup's caller gets its answer straight from a view, with nothing around that which could wait.
pub fn is_watched(list: &ListRef) -> bool {
    list.is::<Watched<ListRef>>()
}

#[derive(Debug)]
struct Watched<T> {
    inner: T,
    /// Whether what it holds is watched whatever its type.
    watches_all: bool,
}

impl<T> Watched<T> {
    fn child<U>(&self, inner: U) -> Arc<Watched<U>> {
        Arc::new(Watched { inner, watches_all: self.watches_all })
    }
}

impl CatalogProviderList for Watched<ListRef> {
    fn catalog(&self, name: &str) -> Option<CatalogRef> {
        let catalog = self.inner.catalog(name)?;
        let is_stock = self.watches_all || catalog.is::<MemoryCatalogProvider>();
        Some(if is_stock { self.child(catalog) } else { catalog })
    }

    fn catalog_names(&self) -> Vec<String> {
        self.inner.catalog_names()
    }

    fn register_catalog(&self, name: String, catalog: CatalogRef) -> Option<CatalogRef> {
        self.inner.register_catalog(name, catalog)
    }
}

impl CatalogProvider for Watched<CatalogRef> {
    fn schema(&self, name: &str) -> Option<SchemaProviderRef> {
        let schema = self.inner.schema(name)?;
        let is_stock = self.watches_all || schema.is::<MemorySchemaProvider>();
        Some(if is_stock { self.child(schema) } else { schema })
    }

    fn schema_names(&self) -> Vec<String> {
        self.inner.schema_names()
    }

    fn register_schema(
        &self,
        name: &str,
        schema: SchemaProviderRef,
    ) -> Result<Option<SchemaProviderRef>> {
        self.inner.register_schema(name, schema)
    }

    fn deregister_schema(&self, name: &str, cascade: bool) -> Result<Option<SchemaProviderRef>> {
        self.inner.deregister_schema(name, cascade)
    }
}

#[async_trait]
impl SchemaProvider for Watched<SchemaProviderRef> {
    async fn table(&self, name: &str) -> Result<Option<TableRef>> {
        let plan = take_optimised_plan();
        let found = self.inner.table(name).await;
        match (plan, &found) {
            // `OR REPLACE` goes on to remove the table.
            (Some(plan), Ok(Some(_))) => put_back_optimised_plan(plan),
            // The statement takes an error for a free name too.
            (Some(plan), _) => note_free_name(plan, name),
            (None, _) => {}
        }
        found
    }

    fn deregister_table(&self, name: &str) -> Result<Option<TableRef>> {
        if let Some(plan) = take_optimised_plan() {
            note_free_name(plan, name);
        }
        self.inner.deregister_table(name)
    }

    fn register_table(&self, name: String, table: TableRef) -> Result<Option<TableRef>> {
        self.inner.register_table(name, table_to_register(table))
    }

    fn table_names(&self) -> Vec<String> {
        self.inner.table_names()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.inner.table_exist(name)
    }
}

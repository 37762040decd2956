//! Views of DataFusion's own catalogues, which see a table being created.
//!
//! They keep nothing, and are made as they are asked for. A user's own catalogues and schemas are handed out as
//! they are, since their owner may downcast them, or the tables that they are given.

use super::guess::note_free_name;
use super::written::table_to_register;
use async_trait::async_trait;
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider, TableProvider,
};
use datafusion::error::Result;
use std::sync::Arc;

type ListRef = Arc<dyn CatalogProviderList>;
type CatalogRef = Arc<dyn CatalogProvider>;
type SchemaProviderRef = Arc<dyn SchemaProvider>;
type TableRef = Arc<dyn TableProvider>;

/// A view of the same catalogues.
pub fn watched(list: ListRef) -> ListRef {
    if list.is::<MemoryCatalogProviderList>() { Arc::new(Watched(list)) } else { list }
}

#[derive(Debug)]
struct Watched<T>(T);

impl CatalogProviderList for Watched<ListRef> {
    fn catalog(&self, name: &str) -> Option<CatalogRef> {
        let catalog = self.0.catalog(name)?;
        Some(if catalog.is::<MemoryCatalogProvider>() {
            Arc::new(Watched(catalog))
        } else {
            catalog
        })
    }

    fn catalog_names(&self) -> Vec<String> {
        self.0.catalog_names()
    }

    fn register_catalog(&self, name: String, catalog: CatalogRef) -> Option<CatalogRef> {
        self.0.register_catalog(name, catalog)
    }
}

impl CatalogProvider for Watched<CatalogRef> {
    fn schema(&self, name: &str) -> Option<SchemaProviderRef> {
        let schema = self.0.schema(name)?;
        Some(if schema.is::<MemorySchemaProvider>() { Arc::new(Watched(schema)) } else { schema })
    }

    fn schema_names(&self) -> Vec<String> {
        self.0.schema_names()
    }

    fn register_schema(
        &self,
        name: &str,
        schema: SchemaProviderRef,
    ) -> Result<Option<SchemaProviderRef>> {
        self.0.register_schema(name, schema)
    }

    fn deregister_schema(&self, name: &str, cascade: bool) -> Result<Option<SchemaProviderRef>> {
        self.0.deregister_schema(name, cascade)
    }
}

#[async_trait]
impl SchemaProvider for Watched<SchemaProviderRef> {
    async fn table(&self, name: &str) -> Result<Option<TableRef>> {
        let table = self.0.table(name).await?;
        if table.is_none() {
            note_free_name(name);
        }
        Ok(table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<TableRef>> {
        note_free_name(name);
        self.0.deregister_table(name)
    }

    fn register_table(&self, name: String, table: TableRef) -> Result<Option<TableRef>> {
        self.0.register_table(name, table_to_register(table))
    }

    fn table_names(&self) -> Vec<String> {
        self.0.table_names()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.0.table_exist(name)
    }
}

//! A scan's expressions in terms of one file's columns, just as DataFusion's reader would have them.
//!
//! That reader chooses the types to decode, fills in partition values, constants and the file's name, and then gives each
//! expression to an *adapter*, which casts columns and stands in for missing ones. Little of that is public. So the reader is
//! taken that far, with an adapter that listens.

use super::opening::FileOpening;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::assert_or_internal_err;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::simplifier::PhysicalExprSimplifier;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use parking_lot::Mutex;
use std::{mem, sync::Arc};

pub type Expression = Arc<dyn PhysicalExpr>;

pub struct Adapted {
    /// The file's columns as they are decoded, and then the table's virtual ones, such as the row's number.
    pub schema: SchemaRef,
    pub projection: Vec<Expression>,
    /// What the scan itself must test rows by, as it does with `pushdown_filters`.
    pub filter: Option<Expression>,
}

/// Makes the same adapters as the scan's own factory, and keeps what they are given and give.
#[derive(Debug)]
pub struct Listener {
    factory: Arc<dyn PhysicalExprAdapterFactory>,
    /// Whether the scan itself has one. Otherwise it does not adapt a file that matches the table.
    has_predicate: bool,
    heard: Arc<Mutex<Heard>>,
}

#[derive(Debug, Default)]
struct Heard {
    schema: Option<SchemaRef>,
    expressions: Vec<Expression>,
}

impl Listener {
    pub fn new(factory: Option<Arc<dyn PhysicalExprAdapterFactory>>, has_predicate: bool) -> Self {
        let factory = factory.unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory));
        Self { factory, has_predicate, heard: Arc::default() }
    }

    /// Drives a `reader` that was given this listener, a predicate and a projection of so many `columns`, until it has adapted them.
    /// The predicate is kept if it `is_filter`. `None` if it rules the file out first.
    pub async fn listen_to(
        &self,
        mut reader: FileOpening,
        columns: usize,
        is_filter: bool,
    ) -> Result<Option<Adapted>> {
        while self.heard.lock().schema.is_none() && reader.step().await? {}
        let Heard { schema, expressions } = mem::take(&mut *self.heard.lock());
        let Some(schema) = schema else { return Ok(None) };
        assert_or_internal_err!(
            expressions.len() == 1 + columns,
            "each expression is adapted once"
        );
        let simplifier = PhysicalExprSimplifier::new(&schema);
        let simplified = expressions.into_iter().map(|it| simplifier.simplify(it));
        let mut projection = simplified.collect::<Result<Vec<_>>>()?;
        // The predicate comes first.
        let predicate = projection.remove(0);
        Ok(Some(Adapted { schema, projection, filter: is_filter.then_some(predicate) }))
    }
}

impl PhysicalExprAdapterFactory for Listener {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let adapts = self.has_predicate || table != file;
        let adapter = adapts.then(|| self.factory.create(table, file.clone())).transpose()?;
        self.heard.lock().schema = Some(file);
        Ok(Arc::new(ListeningAdapter { adapter, heard: self.heard.clone() }))
    }
}

#[derive(Debug)]
struct ListeningAdapter {
    adapter: Option<Arc<dyn PhysicalExprAdapter>>,
    heard: Arc<Mutex<Heard>>,
}

impl PhysicalExprAdapter for ListeningAdapter {
    fn rewrite(&self, expression: Expression) -> Result<Expression> {
        let adapted = match &self.adapter {
            Some(adapter) => adapter.rewrite(expression)?,
            None => expression,
        };
        self.heard.lock().expressions.push(adapted.clone());
        Ok(adapted)
    }
}

//! A cache as a table of one query. Planning a scan of it waits for the fill, so the rest of the
//! query is planned with its tickets and exact statistics.

use super::caches::{Cache, Caches, Filled};
use super::{filling::Filling, jobs::Ballista};
use crate::plan::{CacheDefinition, TicketScan};
use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use forebay_datafusion::internal::{PlanRef, pushdown_support};
use std::sync::Arc;
use tokio::sync::OnceCell;
use uuid::Uuid;

#[derive(Debug)]
pub struct Provider {
    cache: Arc<Cache>,
    plan: Bytes,
    schema: SchemaRef,
    caches: Arc<Caches>,
    ballista: Ballista,
    /// Ballista drops the table once the job is running, and from then on its plan names the fill.
    rows: OnceCell<Arc<Filled>>,
}

impl Provider {
    pub fn new(
        definition: CacheDefinition,
        schema: SchemaRef,
        caches: &Arc<Caches>,
        ballista: &Ballista,
    ) -> Result<Self> {
        let id = Uuid::from_slice(&definition.id)
            .map_err(|error| internal_datafusion_err!("a cache's id: {error}"))?;
        let (cache, plan) = (caches.open(id, &definition.name), definition.plan);
        Ok(Self {
            cache,
            plan,
            schema,
            caches: caches.clone(),
            ballista: ballista.clone(),
            rows: OnceCell::new(),
        })
    }

    async fn fill(&self, session: &dyn Session) -> Result<Arc<Filled>> {
        let filling = Filling {
            ballista: self.ballista.clone(),
            name: self.caches.name_a_fill(&self.cache),
            plan: self.plan.clone(),
            schema: self.schema(),
            session_id: session.session_id().into(),
            config: session.config().clone(),
        };
        self.cache.rows(filling.run()).await
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(pushdown_support(&self.schema, filters))
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<PlanRef> {
        let rows = self.rows.get_or_try_init(|| self.fill(session)).await?;
        let table = (self.schema(), rows.statistics.clone());
        TicketScan::plan(&rows.name, table, &rows.tickets, projection, filters, limit)
    }
}

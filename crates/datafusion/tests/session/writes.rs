//! A write to a cached table is a write to its source, and every reader sees it.

use crate::support::*;
use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchemaRef, not_impl_err};
use datafusion::error::Result;
use datafusion::logical_expr::dml::{InsertOp, MergeIntoClause};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use forebay_datafusion::{CachedTable, ForebayTable, SessionExt};
use std::sync::Arc;

type Plan = Arc<dyn ExecutionPlan>;

/// A table in memory that takes `TRUNCATE` and a `MERGE` that only inserts, but no `DELETE` with
/// a remainder in its condition.
#[derive(Debug)]
struct Choosy(Arc<dyn TableProvider>);

#[async_trait]
impl TableProvider for Choosy {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Plan> {
        self.0.scan(session, projection, filters, limit).await
    }

    async fn delete_from(&self, session: &dyn Session, filters: Vec<Expr>) -> Result<Plan> {
        if filters.iter().any(|filter| filter.to_string().contains('%')) {
            return not_impl_err!("no remainders here");
        }
        self.0.delete_from(session, filters).await
    }

    async fn truncate(&self, session: &dyn Session) -> Result<Plan> {
        self.0.delete_from(session, Vec::new()).await
    }

    async fn merge_into(
        &self,
        session: &dyn Session,
        input: Plan,
        _: DFSchemaRef,
        _: Expr,
        _: Vec<MergeIntoClause>,
    ) -> Result<Plan> {
        self.0.insert_into(session, input, InsertOp::Append).await
    }
}

async fn ids(session: &SessionContext, table: &str) -> Vec<String> {
    run(session, &format!("SELECT id FROM {table} WHERE id > 0 ORDER BY id")).await
}

/// A session in which `t` is a filled cache of a [`Choosy`] table, whose rows are those of `rows`.
async fn choosy() -> (SessionContext, CachedTable) {
    let session = session(&store(64)).await;
    create_on_heap(&session, "rows", "(id BIGINT) AS VALUES (1), (2), (3)").await;
    let table = Choosy(session.table_provider("rows").await.unwrap());
    session.register_table("t", Arc::new(table)).unwrap();
    let cached = session.cache_table("t").await.unwrap();
    cached.fill(&session.state()).await.unwrap();
    (session, cached)
}

#[tokio::test]
async fn cached_files_take_an_insert_and_refuse_what_files_refuse() {
    let folder = tempfile::tempdir().unwrap();
    let session = session(&store(64)).await;
    let place = format!("STORED AS PARQUET LOCATION '{}/'", folder.path().display());
    run(&session, &format!("CREATE EXTERNAL TABLE t (id BIGINT) {place}")).await;
    run(&session, "INSERT INTO t VALUES (1), (2)").await;
    session.cache_table("t").await.unwrap();

    for sql in ["DELETE FROM t WHERE id = 1", "UPDATE t SET id = 7", "TRUNCATE TABLE t"] {
        let error = try_run(&session, sql).await.unwrap_err().to_string();
        assert!(error.contains("not supported for Base table"), "{sql}: {error}");
    }
    assert_eq!(run(&session, "INSERT INTO t VALUES (3)").await, ["1"]);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 2);
    assert_eq!(ids(&session, "t").await, ["1", "2", "3"]);
    session.uncache_table("t").await.unwrap();
    assert_eq!(ids(&session, "t").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn one_refused_delete_changes_nothing_and_the_next_reaches_the_source() {
    let (session, cached) = choosy().await;
    let error = try_run(&session, "DELETE FROM t WHERE id % 2 = 0").await.unwrap_err();
    assert!(error.to_string().contains("no remainders here"), "{error}");
    assert!(cached.is_filled());
    assert_eq!(ids(&session, "t").await, ["1", "2", "3"]);

    assert_eq!(run(&session, "DELETE FROM t WHERE id = 1").await, ["1"]);
    assert_eq!(ids(&session, "t").await, ["2", "3"]);
    assert_eq!(ids(&session, "rows").await, ["2", "3"]);
}

#[tokio::test]
async fn merge_and_truncate_reach_the_source() {
    let (session, _cached) = choosy().await;
    let merge = "MERGE INTO t USING (SELECT 4::BIGINT AS id) s ON t.id = s.id \
                 WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id)";
    assert_eq!(run(&session, merge).await, ["1"]);
    assert_eq!(ids(&session, "t").await, ["1", "2", "3", "4"]);

    assert_eq!(run(&session, "TRUNCATE TABLE t").await, ["4"]);
    assert_eq!((ids(&session, "t").await, ids(&session, "rows").await), (vec![], vec![]));
}

#[tokio::test]
async fn a_forebay_table_is_truncated_through_its_cache() {
    let (store, rows) = (store(64), mixed(0, 10));
    let session = session(&store).await;
    let table = store.table("t", rows.schema()).unwrap();
    table.append(0, &rows).unwrap();
    session.register_table("t", Arc::new(ForebayTable::new(table.clone()))).unwrap();
    session.cache_table("t").await.unwrap().fill(&session.state()).await.unwrap();
    assert_eq!(run(&session, "TRUNCATE TABLE t").await, ["10"]);
    assert_eq!((table.size().rows, ids(&session, "t").await), (0, vec![]));
}

#[tokio::test]
async fn a_cached_view_keeps_its_definition() {
    let config = datafusion::prelude::SessionConfig::new().with_information_schema(true);
    let session = SessionContext::new_with_config(config).with_forebay(&store(64)).unwrap();
    run(&session, "CREATE VIEW v AS SELECT 1 AS id").await;
    let definition = run(&session, "SHOW CREATE TABLE v").await;
    session.cache_table("v").await.unwrap();
    assert_eq!(run(&session, "SHOW CREATE TABLE v").await, definition);
}

#[tokio::test]
async fn a_view_and_a_prepared_statement_follow_a_table_that_was_uncached() {
    let store = store(64);
    let session = session(&store).await;
    create_on_heap(&session, "t", "(id BIGINT, s TEXT) AS VALUES (0, 'a'), (1, 'b')").await;
    session.cache_table("t").await.unwrap();
    run(&session, "CREATE VIEW v AS SELECT * FROM t").await;
    run(&session, "PREPARE last AS SELECT s FROM t WHERE id > 1 LIMIT 5").await;
    assert_eq!(ids(&session, "v").await, ["1"]);

    session.uncache_table("t").await.unwrap();
    assert_eq!(ids(&session, "v").await, ["1"]);
    run(&session, "INSERT INTO t VALUES (2, 'c')").await;
    assert_eq!(ids(&session, "v").await, ["1", "2"]);
    assert_eq!(run(&session, "SELECT count(*) FROM v").await, ["3"]);
    assert_eq!(run(&session, "EXECUTE last").await, ["c"]);
    empties(&store).await;
}

#[tokio::test]
async fn a_write_to_a_table_clears_the_caches_of_its_views_and_no_others() {
    for is_table_cached in [false, true] {
        let session = session(&store(64)).await;
        run(&session, "CREATE TABLE t (id BIGINT) AS VALUES (1)").await;
        run(&session, "CREATE TABLE other (id BIGINT) AS VALUES (1)").await;
        if is_table_cached {
            session.cache_table("t").await.unwrap();
        }
        run(&session, "CREATE VIEW inner_view AS SELECT id FROM t").await;
        session.cache_table("inner_view").await.unwrap();
        run(&session, "CREATE VIEW v AS SELECT (SELECT sum(id) FROM inner_view) AS id").await;
        session.cache_table("v").await.unwrap();
        let other = session.cache_table("other").await.unwrap();
        other.fill(&session.state()).await.unwrap();

        let steps = [
            ("SELECT 1", "1"),
            ("INSERT INTO t VALUES (2)", "3"),
            ("UPDATE t SET id = 5 WHERE id = 2", "6"),
            ("DELETE FROM t WHERE id = 1", "5"),
        ];
        for (sql, sum) in steps {
            run(&session, sql).await;
            assert_eq!(ids(&session, "v").await, [sum], "{sql}");
        }
        assert!(other.is_filled());
    }
}

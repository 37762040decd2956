//! Programs that follow the user docs. A change that breaks one needs an upgrade step in CHANGELOG.md.

use crate::support::{mixed, register, run, store};
use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::execution::{SessionStateBuilder, runtime_env::RuntimeEnvBuilder};
use datafusion::prelude::SessionContext;
use forebay::{Account, Store, Table};
use forebay_datafusion::*;
use std::sync::Arc;

fn shared<T: TableProvider + Clone + 'static>() {}

const _: &[fn()] = &[shared::<CachedTable>, shared::<ForebayTable>];
const _: fn(&ForebayTable) -> &Table = ForebayTable::table;
const _: fn(&ForebayPool) -> &Account = ForebayPool::account;

fn assembled(store: &Store, account: &Account) -> Result<SessionContext> {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(ForebayPool::new(account)))
        .with_disk_manager_builder(ForebaySpill::new(account).disk_manager());
    let mut state = SessionStateBuilder::new_with_default_features()
        .with_runtime_env(runtime.build_arc()?)
        .with_cache_factory(Some(Arc::new(ForebayCache::new(store))))
        .with_analyzer_rule(Arc::new(ForebayChanges::default()));
    let mut rules = SessionContext::new().state().physical_optimizers().to_vec();
    rules.insert(0, Arc::new(ForebayDistinct::new(account)));
    rules.push(Arc::new(ForebayOperators::new(store, account)));
    state = state.with_physical_optimizer_rules(rules);
    Ok(SessionContext::new_with_state(state.build()))
}

#[tokio::test]
async fn a_session_is_assembled_from_the_pieces() -> Result<()> {
    let (store, rows) = (store(64), mixed(0, 10));
    let session = assembled(&store, store.account())?;
    let table = store.dataset("t").table(rows.schema()).unwrap();
    table.append(0, &rows).unwrap();
    session.register_table("t", Arc::new(ForebayTable::new(table)))?;
    assert_eq!(run(&session, "DELETE FROM t WHERE id < 4").await, ["4"]);

    let plan = session.table("t").await?.into_unoptimized_plan();
    let cache = CachedTable::new(&store, "cache", plan, &session.state())?;
    cache.fill(&session.state()).await?;
    assert!(cache.is_filled() && cache.account().used() > 0);
    assert_eq!(session.read_table(Arc::new(cache.clone()))?.count().await?, 6);
    cache.clear();
    assert!(!cache.is_filled());
    Ok(())
}

#[tokio::test]
async fn a_session_is_extended_and_its_tables_keep_their_columns() -> Result<()> {
    let store = store(64);
    let session = SessionContext::new().with_forebay(&store)?;
    register(&session, "t", &mixed(0, 10));
    let _: CachedTable = session.cache_table("t").await?;
    let query = session.charged_to(&store.account().child("query").open().unwrap())?;
    assert_eq!(run(&query, "SELECT sum(id) FROM t").await, ["45"]);
    assert!(session.uncache_table("t").await?);

    let tables = [
        ("store", "limit used peak overdraft idle chunks"),
        ("store", "disk_bytes disk_bytes_read disk_bytes_written"),
        ("accounts", "path name limit depth used peak user revocable system evictable minimum"),
        ("datasets health findings", "id name account"),
        ("datasets health", "partitions segments live_rows deleted_rows old_versions"),
        ("datasets health", "metadata_bytes memory_bytes"),
        ("health", "small_segments resident_bytes spilled_bytes pinned_bytes long_pinned_bytes"),
        ("health", "scan_open_bytes findings"),
        ("findings", "kind advice"),
    ];
    for (names, columns) in tables {
        for name in names.split(' ') {
            let schema = monitoring_schema(&store)?.table(name).await?.expect(name).schema();
            columns.split(' ').for_each(|it| assert!(schema.index_of(it).is_ok(), "{name}.{it}"));
        }
    }
    Ok(())
}

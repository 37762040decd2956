//! The pool, limits of a query's own, and queries that cannot finish.

use crate::support::*;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool};
use forebay::buffer::{SortKey, Sorter};
use forebay::{MIB, Store};
use forebay_datafusion::{ForebayPool, SessionExt};
use std::sync::Arc;

fn pool(store: &Store) -> Arc<dyn MemoryPool> {
    Arc::new(ForebayPool::new(store.account()))
}

#[test]
fn consumers_are_in_the_ledger_by_name_until_they_go() {
    let store = store(16);
    let pool = pool(&store);
    let held = MemoryConsumer::new("Join[3]").register(&pool);
    held.try_grow(2 * MIB).unwrap();
    let part = held.split(MIB);
    held.grow(20 * MIB);
    let usage = store.account().usage();
    assert_eq!((&*usage.accounts()[1].name, usage.accounts()[1].used), ("Join[3]", 22 * MIB));
    assert_eq!((pool.reserved(), store.stats().overdraft), (22 * MIB, 6 * MIB));
    drop((held, part));
    assert_eq!((pool.reserved(), store.account().usage().accounts().len()), (0, 1));
}

#[test]
fn those_that_can_spill_are_refused_while_others_still_find_room() {
    let store = store(64);
    let pool = pool(&store);
    let filled = |name: &str, can_spill| {
        let held = MemoryConsumer::new(name).with_can_spill(can_spill).register(&pool);
        while held.try_grow(MIB).is_ok() {}
        held
    };
    let (a, b) = (filled("a", true), filled("b", true));
    // As an aggregate does, once its merge has taken all that it can.
    a.new_empty().try_grow(10 * MIB).unwrap();
    let held = [a, b, filled("firm", false)];
    assert_eq!(held.each_ref().map(|held| held.size() / MIB), [24, 12, 24]);
    let error = held[0].try_grow(1).unwrap_err();
    assert!(exhausted(&error).contains("firm 24.0 MiB"), "{error}");
    assert_eq!(store.stats().used, 60 * MIB);
}

#[test]
fn one_that_cannot_spill_gets_the_memory_of_a_sorter_that_is_between_calls() {
    let (store, rows) = (store(64), mixed(1, 50_000));
    let keys = vec![SortKey::ascending(0)];
    let mut sorter = Sorter::builder(store.account()).batches(rows.schema(), keys).unwrap();
    while store.account().available() > 40 * MIB {
        sorter.push(&rows).unwrap();
    }
    MemoryConsumer::new("merge").register(&pool(&store)).try_grow(44 * MIB).unwrap();
}

#[test]
fn a_small_one_gets_it_even_if_it_can_spill() {
    let (store, rows) = (store(64), mixed(1, 50_000));
    let keys = vec![SortKey::ascending(0)];
    let mut sorter = Sorter::builder(store.account()).batches(rows.schema(), keys).unwrap();
    (0..3).for_each(|_| sorter.push(&rows).unwrap());
    let _rest = store.account().reserve(store.account().available()).unwrap();
    let groups = MemoryConsumer::new("groups").with_can_spill(true).register(&pool(&store));
    groups.try_grow(MIB).unwrap();
}

#[test]
fn an_exchange_keeps_to_its_share_even_while_one_of_its_inputs_is_preempted() {
    let store = store(64);
    let pool = pool(&store);
    let held = MemoryConsumer::new("RepartitionExec[0]").with_can_spill(true).register(&pool);
    // The pool has granted this, and the thread has yet to add it to the reservation's size.
    pool.try_grow(&held, MIB).unwrap();
    while held.try_grow(MIB).is_ok() {}
    assert_eq!(pool.reserved(), 2 * MIB);
    pool.shrink(&held, MIB);
}

#[tokio::test(flavor = "multi_thread")]
async fn growth_evicts_the_cache_which_then_takes_the_room_back() {
    let store = store(8);
    let session = session(&store).await;
    run(&session, &format!("CREATE VIEW t AS {}", noise(200_000))).await;
    let cached = session.cache_table("t").await.unwrap();
    let sql = "SELECT max(text), sum(hash) FROM t";
    let (answer, resident) = (run(&session, sql).await, cached.account().used());
    assert!(resident > 2 * MIB);

    let operator = MemoryConsumer::new("operator").register(&session.runtime_env().memory_pool);
    operator.try_grow(7 * MIB).unwrap();
    assert!(cached.account().used() <= MIB);
    drop(operator);
    let (rows, nodes) = analyse(&session, sql).await;
    assert!(rows == answer && metric(&nodes, "disk_bytes_read") >= MIB);
    assert_eq!(metric(&analyse(&session, sql).await.1, "disk_bytes_read"), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_past_its_own_limit_fails_and_leaves_nothing_behind() {
    let store = store(256);
    let session = session(&store).await;
    let account = store.account().child("report").limit(4 * MIB).open().unwrap();
    let limited = session.charged_to(&account).unwrap();
    run(&session, &format!("CREATE VIEW t AS {}", noise(200_000))).await;

    let sql = "SELECT array_agg(text) IS NULL FROM t";
    let error = try_run(&limited, sql).await.unwrap_err();
    assert!(exhausted(&error).contains("Largest holders: report/query-1/"), "{error}");
    assert!(error.to_string().contains("one result of array_agg(t.text) had grown to"), "{error}");
    empties(&store).await;
    assert!(account.peak() <= 4 * MIB);
    assert_eq!(run(&limited, "SELECT count(*) FROM t").await, ["200000"]);
    assert_eq!(run(&session, sql).await, ["false"]);

    account.abort("it took too long");
    assert!(try_run(&limited, sql).await.unwrap_err().to_string().contains("it took too long"));
}

#[tokio::test]
async fn calls_that_lack_a_store_or_have_the_wrong_one_say_so() {
    let error = stock().cache_table("t").await.unwrap_err();
    assert!(error.to_string().contains("call `with_forebay` first"), "{error}");
    let error = session(&store(8)).await.charged_to(store(8).account()).err().unwrap();
    assert!(error.to_string().contains("another store"), "{error}");
}

#[tokio::test]
async fn installing_keeps_the_session_and_fits_its_partitions_to_the_budget() {
    let before = stock();
    register(&before, "t", &mixed(0, 10));
    let store = store(32);
    let after = before.clone().with_forebay(&store).unwrap().with_forebay(&store).unwrap();
    assert_eq!(run(&after, "SELECT count(*) FROM t").await, ["10"]);
    let rules = |state: datafusion::execution::SessionState| state.physical_optimizers().len();
    assert_eq!(rules(after.state()), rules(stock().with_forebay(&store).unwrap().state()));
    assert_eq!(before.copied_config().target_partitions(), 1);
}

#[test]
fn a_small_consumer_is_not_refused_for_the_sake_of_a_margin() {
    let store = store(64);
    let _rival = store.account().reserve(62 * MIB).unwrap();
    for can_spill in [false, true] {
        let held = MemoryConsumer::new("merge").with_can_spill(can_spill).register(&pool(&store));
        held.try_grow(MIB / 2).unwrap();
        held.try_grow(MIB).unwrap_err();
    }
}

#[test]
fn a_large_grouping_keeps_room_for_its_table_to_double() {
    let store = store(64);
    let pool = pool(&store);
    let held =
        MemoryConsumer::new("SingleHashAggregateStream[0]").with_can_spill(true).register(&pool);
    held.try_grow(4 * MIB).unwrap();
    assert_eq!((pool.reserved(), store.account().used()), (4 * MIB, 8 * MIB));
    // That room is its own to grow into.
    held.try_grow(20 * MIB).unwrap();
    held.free();
    assert!(store.account().used() < MIB);
}

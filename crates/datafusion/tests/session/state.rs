//! Installing Forebay keeps a session's state, and `SET` does not uninstall it.

use crate::support::*;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::FunctionRegistry;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{ColumnarValue, Expr, Volatility, create_udf, lit};
use datafusion::prelude::SessionContext;
use forebay::{MIB, Store};
use forebay_datafusion::SessionExt;
use std::{collections::BTreeMap, sync::Arc};

/// The session after `with_forebay`, and one that is charged to an account of its own.
fn installed(session: SessionContext, store: &Store) -> [SessionContext; 2] {
    let session = session.with_forebay(store).unwrap();
    [session.charged_to(&store.account().child("query").open().unwrap()).unwrap(), session]
}

/// The address of the function behind each name.
fn functions(session: &SessionContext) -> BTreeMap<String, *const ()> {
    let state = session.state();
    let scalars = state.scalar_functions().iter().map(|(name, it)| (name, Arc::as_ptr(it).cast()));
    let aggregates =
        state.aggregate_functions().iter().map(|(name, it)| (name, Arc::as_ptr(it).cast()));
    scalars.chain(aggregates).map(|(name, address)| (name.clone(), address)).collect()
}

#[tokio::test]
async fn a_function_named_like_an_alias_of_a_built_in_is_kept() {
    let store = store(64);
    for _ in 0..10 {
        let session = stock();
        for name in ["length", "pow", "today"] {
            let answer = Arc::new(|_: &[_]| Ok(ColumnarValue::Scalar(ScalarValue::from(42))));
            let arguments = vec![DataType::Int64];
            session.register_udf(create_udf(
                name,
                arguments,
                DataType::Int32,
                Volatility::Stable,
                answer,
            ));
        }
        session.register_udaf((*count_udaf()).clone().with_aliases(["mean"]));
        session.deregister_udf("current_timestamp");
        let before = functions(&session);
        for session in installed(session, &store) {
            assert!(functions(&session) == before);
            let sql = "SELECT length(1), pow(1), today(1), char_length('ab'), mean(7), avg(7)";
            assert_eq!(run(&session, sql).await, ["42|42|42|2|1|7.0"]);
        }
    }
}

#[derive(Debug)]
struct OneIsTwo;

impl FunctionRewrite for OneIsTwo {
    fn name(&self) -> &str {
        "one_is_two"
    }

    fn rewrite(&self, expr: Expr, _: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Ok(if expr == lit(1_i64) { Transformed::yes(lit(2_i64)) } else { Transformed::no(expr) })
    }
}

#[tokio::test]
async fn function_rewrites_and_settings_are_kept() {
    let mut session = stock();
    session.register_function_rewrite(Arc::new(OneIsTwo)).unwrap();
    // Even a large budget raises this one, unless the user has chosen it.
    run(&session, "SET datafusion.optimizer.hash_join_single_partition_threshold = 5000").await;
    // It always turns this one off.
    run(&session, "SET datafusion.optimizer.enable_topk_repartition = false").await;
    let settings = |session: &SessionContext| session.copied_config().options().entries();
    let before = settings(&session);
    for session in installed(session, &store(2048)) {
        assert_eq!(run(&session, "SELECT 1").await, ["2"]);
        assert_eq!(settings(&session), before);
    }
}

#[tokio::test]
async fn prepared_statements_are_kept() {
    let statements = [
        ("plain AS SELECT count(*) FROM t", "plain"),
        ("typed(INT, TEXT) AS SELECT id, $2 FROM t WHERE k = $1", "typed('3', 7)"),
        ("typed_too_few(INT, INT) AS SELECT $1 + $2", "typed_too_few(1)"),
        ("inferred AS SELECT id FROM t WHERE id < $1 AND s = $2", "inferred(90, 'ash')"),
        ("limited(BIGINT) AS SELECT id FROM t ORDER BY id LIMIT $1", "limited(2)"),
        ("untyped AS SELECT $1, $2", "untyped('a', 2.5)"),
        ("nested(BIGINT) AS SELECT (SELECT max(id) FROM t WHERE id < $1)", "nested(5)"),
        ("removed(INT, INT) AS SELECT $2 + 1 WHERE true OR $1 > 0", "removed(1, '2')"),
        ("rows(BIGINT, BIGINT) AS INSERT INTO u VALUES ($1), ($2)", "rows(4, 5)"),
        ("total AS SELECT sum(id), '\": PreparedPlan { fields: [' FROM u", "total"),
        ("\"a \"\"b\"\" \\ e\u{301}\" AS SELECT 1", "\"a \"\"b\"\" \\ e\u{301}\""),
    ];
    let prepared = async || {
        let session = stock();
        register(&session, "t", &mixed(0, 200));
        run(&session, "CREATE TABLE u (id BIGINT)").await;
        for (statement, _) in statements {
            run(&session, &format!("PREPARE {statement}")).await;
        }
        session
    };
    for which in 0..2 {
        let theirs = prepared().await;
        let ours = &installed(prepared().await, &store(64))[which];
        for (_, call) in statements {
            let outcome = async |session| {
                let rows = try_run(session, &format!("EXECUTE {call}")).await;
                rows.map(sorted).map_err(|error| error.to_string())
            };
            let wanted = outcome(&theirs).await;
            assert_eq!(wanted.is_err(), call.contains("too_few"), "{call}: {wanted:?}");
            assert_eq!(outcome(ours).await, wanted, "{call}");
        }
    }
}

/// One spills in DataFusion's own grouping, and the other in our sorter.
const SPILLING: [&str; 2] = [
    "SELECT count(*) FROM (SELECT DISTINCT text, hash FROM t)",
    "SELECT max(n) FROM (SELECT row_number() OVER (ORDER BY text || text, hash, id) AS n FROM t)",
];

async fn with_rows(store: &Store, setting: &str) -> SessionContext {
    let session = stock().with_forebay(store).unwrap();
    run(&session, "SET datafusion.execution.batch_size = 1024").await;
    run(&session, &format!("CREATE VIEW t AS {}", noise(200_000))).await;
    run(&session, &format!("SET datafusion.runtime.{setting}")).await;
    session
}

#[tokio::test(flavor = "multi_thread")]
async fn a_memory_limit_that_is_set_is_a_limit_within_the_budget() {
    let store = store(256);
    let session = with_rows(&store, "memory_limit = '2M'").await;
    let account = store.account().child("query").open().unwrap();
    let sql = "SELECT array_agg(text) IS NULL FROM t";
    for session in [&session, &session.charged_to(&account).unwrap()] {
        exhausted(&try_run(session, sql).await.unwrap_err());
    }
    assert!(account.peak() > MIB, "the query was not on the ledger");

    run(&session, "RESET datafusion.runtime.memory_limit").await;
    assert_eq!(run(&session, sql).await, ["false"]);
    assert!(store.stats().peak > 4 * MIB, "the query was not on the ledger");
    empties(&store).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_setting_for_spill_files_applies_to_ours_or_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let cases = [
        ("max_spill_merge_fan_in = '4'".into(), None),
        ("max_temp_directory_size = '1G'".into(), None),
        ("max_temp_directory_size = '100K'".into(), Some("raise datafusion.runtime.max_temp")),
        (
            format!("temp_directory = '{}'", folder.path().display()),
            Some("StoreBuilder::spill_dir"),
        ),
    ];
    for (setting, refusal) in cases {
        let store = store(12);
        let session = with_rows(&store, &setting).await;
        for sql in SPILLING {
            match (try_run(&session, sql).await, refusal) {
                (Ok(rows), None) => assert_eq!(rows, ["200000"]),
                (Err(error), Some(reason)) => {
                    assert!(error.to_string().contains(reason), "{error}")
                }
                (outcome, _) => panic!("{setting}: {sql}: {outcome:?}"),
            }
            empties(&store).await;
        }
        assert_eq!(run(&session, "SELECT id FROM t WHERE id < 2 ORDER BY text").await.len(), 2);
    }
}

//! TPC-DS at a small scale factor, cached, in a small budget.

use crate::support::*;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::error::ArrowError;
use datafusion::datasource::MemTable;
use forebay_datafusion::SessionExt;
use futures::{StreamExt, stream};
use std::{fs, path::Path, sync::Arc};
use tpcdsgen_arrow::*;

/// Some tables are large at any scale. This many batches hold all the dates.
const MAX_BATCHES: usize = 10;

fn tables() -> Vec<(&'static str, Vec<RecordBatch>)> {
    fn first_batches(
        rows: impl Iterator<Item = Result<RecordBatch, ArrowError>>,
    ) -> Vec<RecordBatch> {
        rows.take(MAX_BATCHES).map(Result::unwrap).collect()
    }
    let scale = tpcdsgen::config::SessionBuilder::new().with_scale_factor(0.01).build().unwrap();
    macro_rules! generate {
        ($($name:ident: $generator:ident),*) => {
            vec![$((stringify!($name), first_batches($generator::new(scale.clone())))),*]
        };
    }
    generate!(
        call_center: CallCenterArrow, catalog_page: CatalogPageArrow, catalog_returns: CatalogReturnsArrow,
        catalog_sales: CatalogSalesArrow, customer: CustomerArrow, customer_address: CustomerAddressArrow,
        customer_demographics: CustomerDemographicsArrow, date_dim: DateDimArrow,
        household_demographics: HouseholdDemographicsArrow, income_band: IncomeBandArrow,
        inventory: InventoryArrow, item: ItemArrow, promotion: PromotionArrow, reason: ReasonArrow,
        ship_mode: ShipModeArrow, store: StoreArrow, store_returns: StoreReturnsArrow,
        store_sales: StoreSalesArrow, time_dim: TimeDimArrow, warehouse: WarehouseArrow,
        web_page: WebPageArrow, web_returns: WebReturnsArrow, web_sales: WebSalesArrow, web_site: WebSiteArrow
    )
}

/// The statements of one query, with `N days` as an interval, and without a last `LIMIT`, which would choose
/// among rows that tie.
fn statements(file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let text = Vec::from_iter(text.lines().filter(|line| !line.starts_with("--"))).join(" ");
    let rewrite = |statement: &str| {
        let mut words = Vec::from_iter(statement.split_whitespace().map(str::to_owned));
        for at in 1..words.len() {
            if words[at].starts_with("days") && !words[at].contains('"') {
                words[at - 1] = format!("interval '{}'", words[at - 1]);
            }
        }
        if words.len() > 2 && words[words.len() - 2].eq_ignore_ascii_case("limit") {
            words.truncate(words.len() - 2);
        }
        words.join(" ")
    };
    text.split(';').map(rewrite).filter(|statement| !statement.is_empty()).collect()
}

/// The last digits of a float depend on the order in which its terms were added.
fn comparable(rows: Vec<String>) -> Vec<String> {
    let rounded = |cell: &str| match cell.parse::<f64>() {
        Ok(number) if cell.contains('.') => format!("{number:.9e}"),
        _ => cell.to_owned(),
    };
    sorted(rows.iter().map(|row| Vec::from_iter(row.split('|').map(rounded)).join("|")).collect())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs FOREBAY_TEST_DATA"]
async fn the_statements_agree_with_the_stock_engine_alone_and_eight_at_a_time() {
    let (store, theirs) = (store(64), stock());
    let ours = session(&store).await;
    for (name, rows) in tables() {
        let table = Arc::new(MemTable::try_new(rows[0].schema(), vec![rows]).unwrap());
        for session in [&ours, &theirs] {
            session.register_table(name, table.clone()).unwrap();
        }
        ours.cache_table(name).await.unwrap().fill(&ours.state()).await.unwrap();
    }
    let folder = Path::new(&std::env::var_os("FOREBAY_TEST_DATA").unwrap()).join("tpcds");
    let mut cases = Vec::new();
    for sql in (1..=99).flat_map(|number| statements(&folder.join(format!("q{number}.sql")))) {
        match try_run(&theirs, &sql).await {
            Ok(rows) => cases.push((comparable(rows), sql)),
            // A count that it divides by is zero at this scale.
            Err(error) => assert!(error.to_string().contains("Divide by zero"), "{sql}: {error}"),
        }
    }
    assert!(cases.len() >= 100, "{}", cases.len());
    assert!(cases.iter().filter(|(rows, _)| !rows.is_empty()).count() > 50);

    for at_once in [1, 8] {
        let check = |(wanted, sql): (Vec<String>, String)| {
            let ours = ours.clone();
            tokio::spawn(
                async move { assert_eq!(comparable(run(&ours, &sql).await), wanted, "{sql}") },
            )
        };
        let checks = stream::iter(cases.clone()).map(check).buffer_unordered(at_once);
        checks.for_each(async |outcome| outcome.unwrap()).await;
    }
    assert!(store.stats().peak <= store.stats().limit);
    drop(ours);
    empties(&store).await;
}

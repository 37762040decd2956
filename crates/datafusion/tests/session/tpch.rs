//! TPC-H at a small scale factor, cached, in a small budget.

use crate::{queries, support::*};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::error::ArrowError;
use datafusion::datasource::MemTable;
use forebay_datafusion::SessionExt;
use std::sync::Arc;
use tpchgen::generators::*;
use tpchgen_arrow::*;

const SCALE: f64 = 0.01;

#[tokio::test(flavor = "multi_thread")]
async fn the_22_queries_agree_with_the_stock_engine() {
    type Rows = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;
    let tables: [(_, Rows); _] = [
        ("customer", Box::new(CustomerArrow::new(CustomerGenerator::new(SCALE, 1, 1)))),
        ("lineitem", Box::new(LineItemArrow::new(LineItemGenerator::new(SCALE, 1, 1)))),
        ("nation", Box::new(NationArrow::new(NationGenerator::new(SCALE, 1, 1)))),
        ("orders", Box::new(OrderArrow::new(OrderGenerator::new(SCALE, 1, 1)))),
        ("part", Box::new(PartArrow::new(PartGenerator::new(SCALE, 1, 1)))),
        ("partsupp", Box::new(PartSuppArrow::new(PartSuppGenerator::new(SCALE, 1, 1)))),
        ("region", Box::new(RegionArrow::new(RegionGenerator::new(SCALE, 1, 1)))),
        ("supplier", Box::new(SupplierArrow::new(SupplierGenerator::new(SCALE, 1, 1)))),
    ];
    let (store, theirs) = (store(16), stock());
    let ours = session(&store).await;
    for (name, rows) in tables {
        let rows: Vec<_> = rows.map(Result::unwrap).collect();
        let table = Arc::new(MemTable::try_new(rows[0].schema(), vec![rows]).unwrap());
        for session in [&ours, &theirs] {
            session.register_table(name, table.clone()).unwrap();
        }
        ours.cache_table(name).await.unwrap();
    }
    for number in 1..=22 {
        let sql = queries::tpch(number);
        assert_eq!(run(&ours, &sql).await, run(&theirs, &sql).await, "Q{number}");
    }
    assert!(store.stats().peak <= store.stats().limit);
    drop(ours);
    empties(&store).await;
}

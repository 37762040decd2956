//! `SELECT * FROM sales ORDER BY customer`, on a `Sorter`.
//!
//! The pipeline has two phases. It first pushes every batch of the scan into the sorter, which
//! spills sorted runs when its memory is full or revoked. It then reads the merged output, and
//! checks each row's values and order.

use crate::driver::Pipeline;
use crate::sales::Sales;
use anyhow::{Result, ensure};
use forebay::buffer::{SortKey, SortedBatches, Sorter};
use forebay::{Account, Batches, Table};

pub struct Sort {
    sales: Sales,
    input: Batches,
    /// The sorter while the input lasts. Finishing it turns it into `output`.
    sorter: Option<Sorter>,
    output: Option<SortedBatches>,
    rows_checked: u64,
    /// The customer and id of the last row checked.
    last_key: Option<(u64, u64)>,
}

pub fn start(account: &Account, table: &Table, sales: Sales) -> Result<Box<dyn Pipeline>> {
    let input = table.scan().open()?;
    let sorter = Sorter::new(account, input.schema().clone(), [SortKey::ascending("customer")])?;
    Ok(Box::new(Sort {
        sales,
        input,
        sorter: Some(sorter),
        output: None,
        rows_checked: 0,
        last_key: None,
    }))
}

impl Pipeline for Sort {
    fn step(&mut self) -> Result<bool> {
        if let Some(sorter) = &mut self.sorter {
            match self.input.next() {
                Some(batch) => sorter.push(&batch?)?,
                None => self.output = self.sorter.take().map(Sorter::finish).transpose()?,
            }
            return Ok(true);
        }
        let Some(batch) = self.output.as_mut().and_then(Iterator::next).transpose()? else {
            ensure!(
                self.rows_checked == self.sales.rows(),
                "only {} rows came out",
                self.rows_checked
            );
            return Ok(false);
        };
        for row in 0..batch.num_rows() {
            let id = self.sales.check(&batch, row)?;
            // The sort is stable, so a customer's ids ascend. Keys that strictly ascend also show
            // that no row comes twice.
            let key = Some((self.sales.customer(id), id));
            ensure!(self.last_key < key, "sale {id} is out of order");
            self.last_key = key;
            self.rows_checked += 1;
        }
        Ok(true)
    }

    fn answer_revocation(&mut self) -> forebay::Result<()> {
        self.sorter.iter_mut().try_for_each(Sorter::answer_revocation)?;
        self.output.iter_mut().try_for_each(SortedBatches::answer_revocation)
    }
}

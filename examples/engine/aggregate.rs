//! `SELECT customer, count(*), sum(id), sum(amount) FROM sales GROUP BY customer`, on a `Grouper`.
//!
//! The pipeline has two phases. It first pushes every batch of the scan into the grouper, which
//! keeps the sums of each customer, and spills them when its memory is full or revoked. It then
//! reads the finished groups, and checks each one's sums.

use crate::driver::Pipeline;
use crate::sales::{AMOUNT, ID, Sales, amount, u64_values};
use crate::tally::Tally;
use anyhow::{Result, ensure};
use forebay::buffer::{GroupedBatches, Grouper};
use forebay::{Account, Batches, Table};

/// The state of one group: its count, the sum of its ids, and the sum of its amounts.
type Sums = [u64; 3];

/// Adds one row to a group's state. The grouper also merges two partial states with it.
fn add(sums: &mut Sums, more: Sums) {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
}

pub struct Aggregate {
    sales: Sales,
    input: Batches,
    /// The grouper while the input lasts. Finishing it turns it into `output`.
    grouper: Option<Grouper<Sums>>,
    output: Option<GroupedBatches<Sums>>,
    /// The customers that the output has had.
    seen: Tally,
}

pub fn start(account: &Account, table: &Table, sales: Sales) -> Result<Box<dyn Pipeline>> {
    let input = table.scan().columns(["id", "customer", "amount"]).open()?;
    let grouper = Grouper::builder(account, add).batches(input.schema().clone(), ["customer"])?;
    let seen = Tally::new(account, sales.customers)?;
    Ok(Box::new(Aggregate { sales, input, grouper: Some(grouper), output: None, seen }))
}

impl Pipeline for Aggregate {
    fn step(&mut self) -> Result<bool> {
        if let Some(grouper) = &mut self.grouper {
            match self.input.next().transpose()? {
                Some(batch) => {
                    let [ids, amounts] = [ID, AMOUNT].map(|index| u64_values(batch.column(index)));
                    grouper.push(&batch, |sums, row| add(sums, [1, ids[row], amounts[row]]))?;
                }
                None => self.output = self.grouper.take().map(Grouper::finish).transpose()?,
            }
            return Ok(true);
        }
        let Some(groups) = self.output.as_mut().and_then(Iterator::next).transpose()? else {
            return self.seen.check_complete().map(|()| false);
        };
        for (&customer, sums) in u64_values(&groups.keys[0]).iter().zip(groups.states) {
            // A customer's two ids are `customers` apart, so their sum says which they must be.
            let [_, id_sum, _] = sums;
            let first = id_sum.saturating_sub(self.sales.customers) / 2;
            let second = first + self.sales.customers;
            let expected = [2, first + second, amount(first) + amount(second)];
            ensure!(
                (customer, sums) == (self.sales.customer(first), expected),
                "customer {customer} has the wrong sums"
            );
            self.seen.mark(customer)?;
        }
        Ok(true)
    }

    fn answer_revocation(&mut self) -> forebay::Result<()> {
        self.grouper.iter_mut().try_for_each(Grouper::answer_revocation)?;
        self.output.iter_mut().try_for_each(GroupedBatches::answer_revocation)
    }
}

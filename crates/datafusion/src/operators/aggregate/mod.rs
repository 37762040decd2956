//! Groupings that keep to the budget.
//!
//! | File | Job |
//! |---|---|
//! | `partitioned` | The final stage of a grouping with many groups |
//! | `sorted`, with `function` and `large_group` | Aggregates that keep their values |

mod function;
mod grouping_sets;
mod large_group;
mod partitioned;
mod sorted;

pub use function::keeps_values;
pub use grouping_sets::sliced_for_sets;
pub use large_group::aggregate_large_group;
pub use partitioned::PartitionedAggregate;
pub use sorted::SortedAggregate;

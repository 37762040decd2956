//! Groupings that keep to the budget.
//!
//! | File | Job |
//! |---|---|
//! | `grouping_sets` | The first stage of a `ROLLUP` or a `CUBE` |
//! | `misleading_order` | Groupings that must not rely on the order of their input |
//! | `partitioned` | The final stage of a grouping with many groups |
//! | `sorted`, with `function`, `large_group` and `by_order` | Aggregates that keep their values |

mod by_order;
mod function;
mod grouping_sets;
mod large_group;
mod misleading_order;
mod partitioned;
mod sorted;

pub use by_order::{Quantile, keeps_a_set, plain_form};
pub use function::{is_any_of, keeps_values};
pub use grouping_sets::FirstStageOfSets;
pub use large_group::aggregate_large_group;
pub use misleading_order::{IgnoringOrder, is_misled_by_order};
pub use partitioned::PartitionedAggregate;
pub use sorted::SortedAggregate;

//! Joins, sorts, windows and distinct aggregates that keep to the budget.

mod dictionary_order;
mod distinct;
mod feed;
mod gather;
mod hashed;
mod hints;
mod join;
mod merge_filter;
mod merged;
mod nested_loop;
mod once_per_run;
mod probe_order;
mod room;
mod rule;
mod sort;
mod window;

pub use distinct::ForebayDistinct;
pub use rule::ForebayOperators;

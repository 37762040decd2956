//! Joins, sorts, windows and distinct aggregates that keep to the budget.

mod distinct;
mod feed;
mod hashed;
mod join;
mod merged;
mod room;
mod rule;
mod sort;
mod window;

pub use distinct::ForebayDistinct;
pub use rule::ForebayOperators;
